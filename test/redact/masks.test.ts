import * as fc from "fast-check";
import { expect, test } from "vitest";
import { containsMask, getMaskLabel, MaskDetector } from "../../src/redact/masks.ts";

const PROPERTY_OPTIONS = { seed: 7, numRuns: 500 };
const createMask = (length) => getMaskLabel(length).toString().padEnd(length, "*");
const encodeBase64 = (data) => Buffer.from(data).toString("base64");
const escapeAllBytes = (text, prefix) => text.replace(/./gs, (unit) => prefix + Buffer.from(unit).toString("hex"));
const ENCODERS = [
  (text) => text,
  (text) => encodeURIComponent(text),
  (text) => escapeAllBytes(text, "%"),
  (text) => escapeAllBytes(text, "\\u00"),
  (text) => Buffer.from(text, "utf16le"),
  (text) => Buffer.from(text, "utf16le").swap16(),
  (text) => Buffer.from(text).toString("hex"),
  (text) => Buffer.from(text).toString("base64url"),
  (text) => encodeBase64(text),
  (text) => encodeBase64(text).replace(/.{76}/g, "$&\r\n"),
  (text) => encodeURIComponent(encodeBase64(text)),
  (text) => encodeBase64(Buffer.from(text, "utf16le")),
];
const context = fc.stringMatching(/^[a-z :",{}]{0,900}$/, { size: "max" });

/** Encodes `value` in its context, and returns the results for the whole input and for a stream of it. */
function detectMask(value, [prefix, suffix, encode, chunkSize]) {
  const bytes = Buffer.from(encode(prefix + value + suffix));
  const detector = new MaskDetector();
  for (let offset = 0; offset < bytes.length; offset += chunkSize) {
    detector.push(bytes.subarray(offset, offset + chunkSize));
  }
  return [containsMask(bytes), detector.found];
}
const optionsArbitrary = fc.tuple(context, context, fc.constantFrom(...ENCODERS), fc.integer({ min: 1, max: 700 }));

test("detects a mask of any length in each encoding, at any alignment and chunk size", async () => {
  const check = (length, options) => void expect(detectMask(createMask(length), options)).toEqual([true, true]);
  await fc.assert(fc.property(fc.integer({ min: 8, max: 40 }), optionsArbitrary, check), PROPERTY_OPTIONS);
});

test("ignores the bare label and asterisks alone in each encoding", async () => {
  const check = (value, options) => void expect(detectMask(value, options)).toEqual([false, false]);
  await fc.assert(
    fc.property(fc.constantFrom("[redacted]", "[rdctd]", "*".repeat(20)), optionsArbitrary, check),
    PROPERTY_OPTIONS,
  );
});

test("ignores a bare label in Markdown emphasis, at every position of the stream's overlap", () => {
  const text = `**[redacted]** and *[redacted]*${" ".repeat(1100)}`;
  expect(detectMask(text, ["", "", ENCODERS[0], 1])).toEqual([false, false]);
});

test("detects a mask in Markdown emphasis", () => {
  expect(containsMask(`**${createMask(11)}**`)).toBe(true);
});

test("detects a mask that is escaped for a shell", () => {
  expect(containsMask(JSON.stringify(String.raw`echo \[redacted\]\*\*`))).toBe(true);
});
