import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { getSegmentPath } from "../../src/audit/files.ts";
import { readLog } from "../../src/audit/reader.ts";
import { listFrames, parseHeader } from "../../src/audit/segment.ts";
import { AuditLog } from "../../src/audit/writer.ts";
import { createKeys } from "../../src/crypto/keys.ts";

export const createIntent = (n, more = {}) => ({
  type: "intent",
  session: "s1",
  request: `r${n}`,
  name: "repo",
  ...more,
});

export function createTempDirectory() {
  const root = mkdtempSync(join(tmpdir(), "sealpost-audit-"));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  return root;
}

export function openLog(dir) {
  const log = AuditLog.open(dir);
  onTestFinished(() => log.close());
  return log;
}

/** An unlocked log with one frame for each record. */
export async function createUnlockedLog(records = 0) {
  const root = createTempDirectory();
  const dir = join(root, "audit");
  const keys = createKeys();
  const log = openLog(dir);
  log.unlock(keys, undefined, 1, false);
  await writeRecords(log, 1, records);
  return { root, dir, keys, log };
}

export async function createLockedLog(records) {
  const fixture = await createUnlockedLog(records);
  return { ...fixture, head: fixture.log.lock() };
}

export async function writeRecords(log, first, last) {
  for (let n = first; n <= last; n++) await log.commit(createIntent(n), false);
}

export async function readRecords(dir, keys, query = {}) {
  const entries = [];
  for await (const entry of readLog(dir, keys, query)) entries.push(entry);
  return entries;
}

/** Edits a segment. `change` gets its bytes and frames, and may return other bytes. */
export function editSegment(dir, segment, change) {
  const bytes = readFileSync(getSegmentPath(dir, segment));
  const changed = change(bytes, listFrames(bytes, parseHeader(bytes, segment)));
  writeFileSync(getSegmentPath(dir, segment), Buffer.isBuffer(changed) ? changed : bytes);
}

export function recomputeChain(bytes, frames) {
  for (const { end } of frames) {
    const digest = createHash("sha256").update(bytes.subarray(0, end - 32));
    digest.digest().copy(bytes, end - 32);
  }
}
