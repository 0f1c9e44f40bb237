import * as fc from "fast-check";
import { expect, test } from "vitest";
import { EscapeDecodings, INCOMPLETE } from "../../src/redact/escapes.ts";

function decodeEscape(escaped) {
  const decodings = new EscapeDecodings();
  return Array.from({ length: decodings.read(Buffer.from(escaped), 0) }, (_, index) => {
    const packed = Buffer.from(decodings.values.slice(index, index + 1).buffer);
    const bytes = packed.subarray(0, Math.max(1, packed.findLastIndex(Boolean) + 1));
    return decodings.ends[index] === INCOMPLETE ? "incomplete" : [bytes.toString(), decodings.ends[index]];
  });
}

const listCodeUnits = (character) =>
  character.split("").map((unit) => unit.charCodeAt(0).toString(16).padStart(4, "0"));
const SPELLINGS = [
  (character) => `\\u${listCodeUnits(character).join("\\u")}`,
  (character) => `\\\\u${listCodeUnits(character).join("\\\\u").toUpperCase().replaceAll("U", "u")}`,
  (character) => `&#${character.codePointAt(0)};`,
  (character) => `&#x${character.codePointAt(0).toString(16)};`,
];

test("decodes the escape of any character as UTF-8, and each prefix of it as incomplete", async () => {
  const character = fc.string({ unit: "binary", minLength: 1, maxLength: 1 });
  const spellingArbitrary = fc.tuple(
    fc.oneof(character, fc.constantFrom(..."\0A\x7f\x80\u07ff\u0800\uffff😀")),
    fc.nat(3),
  );
  const property = fc.property(spellingArbitrary, ([text, spelling]) => {
    fc.pre(text.codePointAt(0) < 1_000_000);
    const escaped = SPELLINGS[spelling](text);
    expect(decodeEscape(`${escaped}...`)).toContainEqual([text, escaped.length]);
    for (let length = 1; length < escaped.length; length++)
      expect(decodeEscape(escaped.slice(0, length))).toContain("incomplete");
  });
  await fc.assert(property, { seed: 3, numRuns: 2000 });
});

test.each([
  ["%41", [["A", 3]]],
  [
    "%2541",
    [
      ["%", 3],
      ["A", 5],
    ],
  ],
  ["\\x41", [["A", 4]]],
  [
    "\\\\n",
    [
      ["\\", 2],
      ["\n", 3],
    ],
  ],
  ["&amp;", [["&", 5]]],
  ["&apos;", [["'", 6]]],
  ["&quo", ["incomplete"]],
  ["&quiz;", []],
  ["&#;", []],
  ["&#1a;", []],
  ["&#1234567;", []],
  ["%4g", []],
  ["\\q", []],
])("decodes %s as %j", (escaped, expected) => {
  expect(decodeEscape(escaped)).toEqual(expected);
});
