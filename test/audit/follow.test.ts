import { createPrivateKey } from "node:crypto";
import { cpSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { findArchiveEnd } from "../../src/audit/archive.ts";
import { getSegmentPath, readHead, readHeader } from "../../src/audit/files.ts";
import { getCursor, readSignedRecords } from "../../src/audit/follow.ts";
import { recoverSegmentKey } from "../../src/audit/keys.ts";
import { listFrames, parseHeader, scanSegment, sealFrame } from "../../src/audit/segment.ts";
import { verifyLog } from "../../src/audit/verify.ts";
import {
  createIntent,
  createLockedLog,
  createUnlockedLog,
  editSegment,
  openLog,
  readRecords,
  recomputeChain,
  writeRecords,
} from "./fixture.ts";

const readAfter = (dir, keys, cursor) => Array.fromAsync(readSignedRecords(dir, keys, cursor));
const listAttestedRequests = (entries) => entries.filter((entry) => !entry.unattested).map(({ request }) => request);

/** Replaces the frames of `segment` from `frameIndex` with one record, using only the reading key. */
function forgeRecord(dir, { reading }, segment, frameIndex) {
  editSegment(dir, segment, (bytes, frames) => {
    const header = parseHeader(bytes, segment);
    const key = recoverSegmentKey(createPrivateKey(reading), header.ephemeral);
    const { end, seq, time } = frames[frameIndex - 1];
    const frame = sealFrame(key, { seq: seq + 1, count: 1, time }, 99, JSON.stringify(createIntent("X")));
    const forged = Buffer.concat([bytes.subarray(0, end), frame, Buffer.alloc(32)]);
    recomputeChain(forged, listFrames(forged, header));
    return forged;
  });
}

test("yields each signed record once, whatever the order of writes, locks, restarts and reads", async () => {
  const stepsArbitrary = fc.array(fc.constantFrom("write", "write", "lock", "unlock", "restart", "sign", "read"), {
    minLength: 10,
    maxLength: 25,
  });
  const property = fc.asyncProperty(stepsArbitrary, async (steps) => {
    let { dir, keys, log } = await createUnlockedLog();
    const received = [];
    const actions = {
      write: () => writeRecords(log, 1, 2),
      lock: () => log.lock(),
      unlock: () => log.unlock(keys, undefined, 1),
      restart() {
        log.close();
        log = openLog(dir);
      },
      sign: () => log.checkpoint(),
      read: async () => received.push(...(await readAfter(dir, keys, getCursor(received.at(-1) ?? { seq: 0 })))),
    };
    for (const step of [...steps, "unlock", "read"]) await actions[step]();
    expect(received).toEqual((await readRecords(dir, keys)).reverse());
  });
  await fc.assert(property, { seed: 21, numRuns: 15 });
});

test("reads the sample log of the first release from each position", async () => {
  const readSample = (name) => JSON.parse(readFileSync(join(import.meta.dirname, "../samples/audit", name), "utf8"));
  const expected = readSample("records.json").reverse();
  const dir = join(import.meta.dirname, "../samples/audit/log");
  for (let seq = 0; seq <= expected.length; seq++)
    expect(await readAfter(dir, readSample("throw-away-keys.json"), { seq })).toEqual(expected.slice(seq));
});

test("yields one unreadable record for a deleted segment, and continues", async () => {
  const { dir, keys, log } = await createLockedLog(1);
  for (const first of [2, 4]) {
    log.unlock(keys, undefined, 1);
    await writeRecords(log, first, first + 1);
  }
  log.lock();
  rmSync(getSegmentPath(dir, 2));
  expect(await readAfter(dir, keys, { seq: 1 })).toMatchObject([
    { seq: 3, event: "unreadable", detail: expect.stringContaining("Records 2 to 3 are missing") },
    { seq: 4, request: "r4" },
    { seq: 5, request: "r5" },
  ]);
});

test("refuses to continue a log that was rolled back, even after it has grown again", async () => {
  const { root, dir, keys, log } = await createLockedLog(1);
  const copy = join(root, "copy");
  cpSync(dir, copy, { recursive: true });
  log.unlock(keys, undefined, 1);
  await writeRecords(log, 2, 3);
  log.lock();
  const cursor = getCursor((await readAfter(dir, keys, { seq: 0 })).at(-1));
  await expect(readAfter(copy, keys, cursor)).rejects.toThrow("ends at record 1");
  const fork = openLog(copy);
  fork.unlock(keys, undefined, 1);
  await writeRecords(fork, 2, 4);
  fork.lock();
  await expect(readAfter(copy, keys, cursor)).rejects.toThrow("Record 3 has changed");
});

test("a record appended with the reading key is never attested", async () => {
  const { dir, keys, head } = await createLockedLog(2);
  forgeRecord(dir, keys, 1, 2);
  expect(await readAfter(dir, keys, { seq: 1 })).toMatchObject([{ request: "r2" }]);
  const entries = await readRecords(dir, keys, { fetchLiveHead: async () => undefined });
  expect(entries[0]).toMatchObject({ request: "rX", unattested: true });
  expect(listAttestedRequests(entries)).toEqual(["r2", "r1"]);
  openLog(dir).unlock(keys, head, 1);
  expect(await readAfter(dir, keys, { seq: 2 })).toMatchObject([{ request: "rX", unattested: true }]);
});

test("a record rewritten with the reading key is unattested, and fails verification", async () => {
  const { dir, keys, log } = await createLockedLog(2);
  await writeRecords(log, 3, 3);
  log.unlock(keys, undefined, 1);
  await writeRecords(log, 4, 4);
  log.lock();
  const { previousDigest } = readHeader(dir, 2);
  forgeRecord(dir, keys, 1, 1);
  // The header of segment 2 is unsigned, so its link can be changed too.
  const { digest } = scanSegment(readFileSync(getSegmentPath(dir, 1)), 1).end;
  editSegment(dir, 2, (bytes) => bytes.write(digest, bytes.indexOf(previousDigest)));
  for (const entries of [await readRecords(dir, keys), await readAfter(dir, keys, { seq: 0 })]) {
    expect(entries).toContainEqual(expect.objectContaining({ request: "rX" }));
    expect(listAttestedRequests(entries)).toEqual(["r4"]);
  }
  expect(await verifyLog({ dir })).toMatchObject({ ok: false });
});

test("a running daemon's head attests the records after the stored head", async () => {
  const { dir, keys, log } = await createUnlockedLog(2);
  const entries = await readRecords(dir, keys, { fetchLiveHead: async () => log.signHead() });
  expect(listAttestedRequests(entries)).toEqual(["r2", "r1"]);
});

test("an archive ends before the date, and before records that a later header marks as unattested", async () => {
  const dir = join(import.meta.dirname, "../samples/audit/log");
  const { previousLatest } = readHeader(dir, 2);
  expect(findArchiveEnd(dir, readHead(dir), previousLatest)).toBeUndefined();
  expect(findArchiveEnd(dir, readHead(dir), previousLatest + 1)).toMatchObject({ segment: 1, seq: 4 });
  expect(findArchiveEnd(dir, readHead(dir), Infinity)).toMatchObject({ segment: 1, seq: 4 });
});
