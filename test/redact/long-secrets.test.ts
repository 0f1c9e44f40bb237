import { hash } from "node:crypto";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { Redactor } from "../../src/redact/redactor.ts";

const SECRET = Array.from({ length: 6 }, (_, index) => hash("sha512", `${index}`, "base64url").slice(0, 80)).join("");
const ESCAPES = [(hex) => `%${hex}`, (hex) => `\\u00${hex}`, (hex) => `&#x${hex};`];

test("masks all of a long secret wherever its escapes and the chunk boundaries are", async () => {
  const redactor = new Redactor([new Secret(SECRET)]);
  const escapedRun = fc.tuple(fc.nat(SECRET.length - 1), fc.constantFrom(1, 2, 300));
  const property = fc.property(
    escapedRun,
    fc.nat(2),
    fc.integer({ min: 1, max: 900 }),
    ([start, length], kind, chunkLength) => {
      const spelling = SECRET.replace(/./g, (character, index) =>
        index >= start && index < start + length ? ESCAPES[kind](Buffer.from(character).toString("hex")) : character,
      );
      const input = Buffer.from(`${" ".repeat(700)}${spelling} `);
      const stream = redactor.createStream();
      const chunks = [];
      for (let offset = 0; offset < input.length; offset += chunkLength) {
        chunks.push(stream.push(input.subarray(offset, offset + chunkLength)));
      }
      expect(Buffer.concat([...chunks, stream.end()]).toString()).toMatch(/^ +\[redacted\]\*+ $/);
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 400 });
});
