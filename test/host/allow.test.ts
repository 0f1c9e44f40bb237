import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { encodeInvitation } from "../../src/cli/recovery-key.ts";
import { loadAllowList } from "../../src/host-agent/allow.ts";
import { readInvitation } from "../../src/host-protocol/order.ts";
import { canHost, createOperator, createTempDirectory } from "./fixture.ts";

const dir = createTempDirectory();
function loadAllowFile(text) {
  writeFileSync(join(dir, "allow.json"), text, { mode: 0o644 });
  return loadAllowList(dir);
}

const createAllowList = (operation) => JSON.stringify({ operations: { look: { run: ["/usr/bin/id"], ...operation } } });

test.runIf(canHost)("an allow-list has the most restrictive defaults, in any editor's encoding", () => {
  const look = { run: ["/usr/bin/id"], params: {}, staged: {}, user: "nobody", readOnly: false, timeout_s: 60 };
  for (const text of [createAllowList({}), `\uFEFF\r\n${createAllowList({}).replaceAll(":", " :\r\n\t")}\r\n`]) {
    expect(loadAllowFile(text)).toEqual({ stage: "facts", operations: { look } });
  }
});

test.runIf(canHost).each([
  ['{"stage": "facts", "stage": "commands"}', "one key twice"],
  ['{"stage": "Commands"}', "stage must be facts or"],
  ['{"stage": "facts",}', "not JSON"],
  ['{"operations": {"facts": {"run": ["/usr/bin/id"]}}}', "not facts"],
  [createAllowList({ readonly: true }), 'has "readonly", but takes only'],
  [createAllowList({ run: ["id"] }), "absolute path"],
  [createAllowList({ run: "/usr/bin/id -u" }), "run must be a list"],
  [createAllowList({ run: ["/usr/bin/../../tmp/id"] }), "absolute path"],
  [createAllowList({ run: ["/usr/bin/{a}"], params: { a: { enum: ["id"] } } }), "choose the program"],
  [createAllowList({ run: ["/usr/bin/id", "{a}"] }), "{a}, which is not among its params"],
  [createAllowList({ params: { a: { text: { maxLength: 9 } } } }), 'has "text", but takes only'],
  [createAllowList({ params: { a: { pattern: "(a" } } }), "RE2"],
  [createAllowList({ params: { a: { integer: { min: -1, max: 1 } } } }), "min must be a whole number from 0"],
  [createAllowList({ params: { a: { enum: ["a"], pattern: ".*" } } }), "exactly one type"],
  [createAllowList({ params: { a: { enum: ["a"] } }, staged: { a: "/srv/a" } }), "not an artifact"],
  [createAllowList({ run: [] }), "absolute path"],
  [createAllowList({ user: "x".repeat(600_000) }), "larger than"],
  [createAllowList({ timeout_s: 0 }), "timeout_s must be"],
])("allow-list %# is rejected", (text, argv) => {
  expect(loadAllowFile(text)).toEqual({ stage: "facts", operations: {}, problem: expect.stringContaining(argv) });
});

test.runIf(canHost)("any JSON in any field yields a list that round-trips, or a validation error", async () => {
  const field = fc.constantFrom("run", "params", "staged", "user", "readOnly", "timeout_s");
  const nested = fc.dictionary(fc.constantFrom("enum", "pattern", "integer", "boolean", "artifact"), fc.jsonValue());
  const value = fc.oneof(fc.jsonValue(), fc.record({ a: nested }));
  const isValid = (name, input) => {
    const list = loadAllowFile(createAllowList({ [name]: input }));
    if (list.problem) expect(list.problem).toMatch(/^allow.json, operations, look/);
    else expect(loadAllowFile(JSON.stringify(list))).toEqual(list);
  };
  await fc.assert(fc.property(field, value, isValid), { seed: 4, numRuns: 500 });
});

test("parses a line-wrapped invitation, and rejects a truncated one", () => {
  const { signer } = createOperator();
  const text = encodeInvitation(signer);
  expect(readInvitation(` ${text.slice(0, 80)}\r\n${text.slice(80)}\n`)).toEqual(signer);
  for (let end = 0; end < text.length; end++) expect(() => readInvitation(text.slice(0, end))).toThrow("invitation");
});
