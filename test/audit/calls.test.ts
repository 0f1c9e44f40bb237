import { appendFileSync } from "node:fs";
import { expect, test } from "vitest";
import { searchCalls } from "../../src/audit/calls.ts";
import { getSegmentPath } from "../../src/audit/files.ts";
import { History } from "../../src/audit/history.ts";
import { createIntent, createUnlockedLog, editSegment, readRecords } from "./fixture.ts";

const createResult = (index, more = {}) => ({ ...createIntent(index), type: "result", outcome: "done", ...more });
const createActiveSessions = (...ids) => ({ ids: new Set(ids), time: Date.now() + 1 });

async function createLog(records) {
  const { dir, keys, log } = await createUnlockedLog();
  for (const record of records) await log.commit(record, false);
  return (query, ...activeIds) => Array.fromAsync(searchCalls(dir, keys, query, createActiveSessions(...activeIds)));
}

test("an intent without a result is running only while its session is active", async () => {
  const search = await createLog([createIntent(1), createIntent(2), createResult(2)]);
  expect(await search({ outcome: "running" }, "s1")).toMatchObject([{ request: "r1" }]);
  expect(await search({ outcome: "outcome_unknown" }, "s1")).toEqual([]);
  expect(await search({ outcome: "outcome_unknown" })).toMatchObject([{ request: "r1" }]);
});

test("a call is finished even if its result is on an earlier page", async () => {
  const search = await createLog([createIntent(1), createResult(1)]);
  const [result] = await search({});
  const page = await search({ before: result.seq });
  expect(page.map(({ type, state }) => [type, state])).toEqual([["intent", undefined]]);
});

test("outcome_unknown matches a failure with another code that may have taken effect", async () => {
  const search = await createLog([createResult(1, { outcome: "failed", code: "internal_error", effect: "unknown" })]);
  expect(await search({ outcome: "outcome_unknown" })).toHaveLength(1);
});

test("a name matches a record's connection, or its listed operations if it has none", async () => {
  const search = await createLog([
    createIntent(1, { name: "restart" }),
    createIntent(2, { name: "deploy", connection: "edge/07" }),
    createIntent(3, { name: "restart", connection: "other" }),
  ]);
  expect(await search({ name: "edge", operations: ["restart"] })).toMatchObject([{ request: "r2" }, { request: "r1" }]);
});

test.each([0, 3, 13])("a changed byte %i of a frame prefix in the newest segment is reported", async (offset) => {
  const { dir, keys, log } = await createUnlockedLog(5);
  log.checkpoint();
  editSegment(dir, 1, (bytes, frames) => {
    bytes[frames[2].start + offset] ^= 0x40;
  });
  expect((await readRecords(dir, keys))[0]).toMatchObject({ event: "unreadable" });
});

test("a frame that is being written is not reported as unreadable", async () => {
  const { dir, keys, log } = await createUnlockedLog(2);
  log.checkpoint();
  appendFileSync(getSegmentPath(dir, 1), Buffer.from([0, 0, 1, 0, 0, 0]));
  expect(await readRecords(dir, keys)).toMatchObject([{ request: "r2" }, { request: "r1" }]);
});

test("a prompt without a decision is listed as interrupted once its session is gone", () => {
  const history = new History(10);
  history.addEntry({ ...createIntent(1), type: "request", seq: 1, time: 1 });
  expect(history.listEndedPrompts(createActiveSessions("s1"))).toEqual([]);
  expect(history.listEndedPrompts(createActiveSessions())).toMatchObject([{ id: "r1", outcome: "interrupted" }]);
});
