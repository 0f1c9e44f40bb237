import * as fc from "fast-check";
import { expect, test } from "vitest";
import { EscapeFilter } from "../../src/frontends/sandbox/escape-filter.ts";

const ESC = "\x1b";

function filterInChunks(input, chunkSize) {
  const bytes = Buffer.from(input);
  const filter = new EscapeFilter();
  let output = "";
  for (let offset = 0; offset < bytes.length; offset += chunkSize) {
    output += filter.filterChunk(bytes.subarray(offset, offset + chunkSize));
  }
  return output;
}

test.each([
  ["OSC 52 ended by BEL", "\x1b]52;c;aGk=\x07"],
  ["OSC 52 ended by ST", "\x1b]52;c;aGk=\x1b\\"],
  ["OSC 52 with a leading zero", "\x1b]052;c;aGk=\x07"],
  ["a clipboard query", "\x1b]52;c;?\x07"],
  ["OSC 52 over the length limit", `\x1b]52;c;${"A".repeat(9000)}\x1b\\`],
  ["kitty's clipboard protocol", "\x1b]5522;type=write\x1b\\"],
  ["iTerm2's copy command", "\x1b]1337;Copy=:aGk=\x07"],
  ["tmux passthrough", "\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\"],
  ["kitty's graphics protocol", "\x1b_Gt=f;L2V0Yw==\x1b\\"],
  ["a title report", "\x1b[21t"],
  ["media copy", "\x1b[5i"],
])("removes %s, however it is split", (_name, sequence) => {
  for (const chunkSize of [1, 2, 3, 7, 65536]) expect(filterInChunks(`a${sequence}b`, chunkSize)).toBe("ab");
});

test("preserves text and the sequences that full-screen programs use", () => {
  const output = [
    "é❝日本🙂\r\n\t\x07\x1b[1;38;2;1;2;3m\x1b[?1049h\x1b[?2026h\x1b[>1u\x1b[2 q\x1b[6n\x1b[c\x1b[22;0t\x1b7\x1b(B\x1bM",
    "\x1b]0;✳ title\x07\x1b]8;;https://example.test/\x1b\\link\x1b]8;;\x1b\\\x1b]11;?\x07\x1b]9;4;1;50\x07",
  ].join("");
  for (const chunkSize of [1, 5, 65536]) expect(filterInChunks(output, chunkSize)).toBe(output);
});

test("no input yields a clipboard sequence, and the output does not depend on chunk size", async () => {
  const fragments = [
    ESC,
    "]",
    `${ESC}]`,
    `${ESC}[`,
    "52;",
    "0;",
    "5",
    "2",
    "P",
    "\\",
    "\x07",
    "\0",
    "\n",
    "\x18",
    "\x9d",
  ];
  const input = fc.array(fc.constantFrom(...fragments, "é", "m", " "), { maxLength: 30, size: "max" });
  const property = fc.property(input, fc.integer({ min: 1, max: 5 }), (parts, chunkSize) => {
    const output = filterInChunks(parts.join(""), chunkSize);
    expect(output).toBe(filterInChunks(parts.join(""), 65536));
    expect(output).not.toContain("\x9d");
    // Terminals ignore most control characters inside a sequence.
    for (const sequence of output.split(ESC).slice(1))
      expect(sequence).not.toMatch(/^(\p{Cc}|P|\][\p{Cc}0]*5\p{Cc}*2;)/u);
  });
  await fc.assert(property, { seed: 1, numRuns: 2000 });
});
