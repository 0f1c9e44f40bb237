import { createHash, timingSafeEqual } from "node:crypto";
import { describe, expect, test, vi } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { Redactor } from "../../src/redact/redactor.ts";
import { findSpellingEnd } from "../../src/redact/spelling.ts";

// The hash key is seeded, so that no chance collision can fail a run.
vi.mock("node:crypto", async (importOriginal) => {
  const original = await importOriginal<typeof import("node:crypto")>();
  let counter = 0;
  const randomBytes = (outputLength) =>
    original.createHash("shake256", { outputLength }).update(`${counter++}`).digest();
  return { ...original, randomBytes, timingSafeEqual: vi.fn(original.timingSafeEqual) };
});
vi.mock("../../src/redact/spelling.ts", { spy: true });

const generateText = (seed, length) => createHash("sha512").update(seed).digest("base64url").slice(0, length);
const encodeHex = (text) => Buffer.from(text).toString("hex");
const ENCODERS = {
  plain: (text) => text,
  base64: btoa,
  "nested base64": (text) => btoa(btoa(text)),
  hex: encodeHex,
  "hex dump": (text) => encodeHex(text).replace(/../g, "$& "),
  "UTF-16": (text) => Buffer.from(text, "utf16le").toString("latin1"),
  percent: (text) => encodeHex(text).replace(/../g, "%$&"),
  JSON: (text) => encodeHex(text).replace(/../g, "\\u00$&"),
  HTML: (text) => encodeHex(text).replace(/../g, "&#x$&;"),
  "quoted-printable": (text) => text.replace(/.{3}/g, "$&=\r\n"),
  "colour codes": (text) => text.replace(/.{3}/g, "$&\x1b[0m"),
};

/** Masks `text`, and returns how many candidates were compared and how many spellings were followed. */
function countWork(redactor, text) {
  vi.clearAllMocks();
  const stream = redactor.createStream({ formats: false });
  stream.push(Buffer.from(text, "latin1"));
  stream.end();
  return [timingSafeEqual, findSpellingEnd].map((spy) => vi.mocked(spy).mock.calls.length);
}

describe.each([
  ["a random token", "", 40, "", 7],
  ["a password of 8 bytes", "", 8, "", 5],
  ["a password of 12 bytes", "", 12, "", 6],
  ["a token with a known prefix", "acme-prod-api03-", 24, "", 7],
  ["a JWT with a known header and payload", `${btoa('{"alg":"HS256"}')}.${btoa('{"sub":"agent"}')}.`, 43, "", 7],
  ["a URL with a known host", "postgres://app:", 24, "@db.internal.example.test/orders", 7],
])("%s", (_name, prefix, length, suffix, guessLength) => {
  const unknown = generateText("guessed", length);
  const [guessedVault, otherVault] = [unknown, generateText("other", length)].map(
    (text) => new Redactor([new Secret(prefix + text + suffix)]),
  );

  test.each(Object.entries(ENCODERS))("costs the same work for a correct partial guess in %s", (_name, encode) => {
    for (let start = 0; start + guessLength <= length; start++) {
      const guess = unknown
        .slice(start, start + guessLength)
        .padStart(start + guessLength, "~")
        .padEnd(length, "~");
      const input = [0, 1, 2, 3].map((shift) => "!".repeat(shift) + encode(prefix + guess + suffix)).join("!");
      expect([countWork(guessedVault, input), countWork(otherVault, input)]).toEqual([
        [0, 0],
        [0, 0],
      ]);
    }
    expect(countWork(guessedVault, encode(prefix + unknown + suffix))[0]).toBeGreaterThan(0);
  });
});

test("a correct window costs the same work however many other bytes are correct", () => {
  const value = generateText("guessed", 60);
  const redactor = new Redactor([new Secret(value)]);
  for (let length = 0; length < 40; length++) {
    expect(countWork(redactor, value.slice(0, length).padEnd(41, "~") + value.slice(41))).toEqual([1, 0]);
  }
});
