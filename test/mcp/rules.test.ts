import * as fc from "fast-check";
import { expect, test } from "vitest";
import { getConnectionToolName, getToolName } from "../../src/catalog/describe.ts";
import { findRule } from "../../src/channels/mcp/rules.ts";
import { CHANNELS } from "../../src/channels/registry.ts";
import { DataRecordReader } from "../../src/protocol/data-records.ts";

const OPTIONS = { seed: 18, numRuns: 500 };
const names = fc.stringMatching(/^[ab1][abB_.-]{0,30}$/);

test("ask and deny match every spelling of a name that allow could admit", async () => {
  await fc.assert(
    fc.property(names, (tool) => {
      const variant = tool.toUpperCase().replaceAll("_", "-");
      expect(findRule({ allow: ["*"], ask: [variant], deny: [] }, tool)?.approval).toBe("ask");
      expect(findRule({ allow: [tool], ask: [tool], deny: [variant] }, tool)).toBeUndefined();
    }),
    OPTIONS,
  );
});

test.each([
  ["get_issue", "get_issues"],
  ["get_issue", "Get_Issue"],
  ["get_*", "forget_it"],
  ["ab*ba", "aba"],
])("the allow rule %s does not admit %s", (rule, tool) => {
  expect(findRule({ allow: [rule], ask: [], deny: [] }, tool)).toBeUndefined();
});

test("a native tool's name is valid, and differs from that of any other split of the same text", async () => {
  await fc.assert(
    fc.property(names, fc.constantFrom("-", "--", "_", "."), names, names, (first, separator, middle, last) => {
      const name = getConnectionToolName(first + separator + middle, last);
      expect(name).toMatch(/^[A-Za-z_][\w-]{0,39}$/);
      expect(name).not.toBe(getConnectionToolName(first, middle + separator + last));
      expect(name).not.toBe(getToolName(name, CHANNELS));
    }),
    OPTIONS,
  );
  expect(getConnectionToolName("a--b", "c")).not.toBe(getConnectionToolName("a", "b--c"));
});

test("data records do not depend on chunk boundaries", async () => {
  await fc.assert(
    fc.property(fc.string({ unit: "grapheme" }), fc.integer({ min: 1, max: 20 }), (text, chunkSize) => {
      const records = [{ progress: { progress: 1, message: text } }, { structuredContent: { text } }];
      const bytes = Buffer.from(records.map((record) => `${JSON.stringify(record)}\n`).join(""));
      const messages = [];
      const reader = new DataRecordReader(({ message }) => messages.push(message));
      for (let offset = 0; offset < bytes.length; offset += chunkSize) {
        reader.push(bytes.subarray(offset, offset + chunkSize));
      }
      expect([messages, reader.structuredContent, reader.getNotice()]).toEqual([[text], { text }, undefined]);
    }),
    OPTIONS,
  );
});
