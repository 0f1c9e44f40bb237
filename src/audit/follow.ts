// Reads the log oldest first, for an exporter. It stops at the signed head, because later records can still be lost
// in a power failure, or forged.
import { createInvalidRequestError, SealpostError } from "../errors/errors.ts";
import { getArchivedSeq, readHead } from "./files.ts";
import type { SignedHead } from "./head.ts";
import { formatSignerKey, getRecipientKey, type ReaderKeys } from "./keys.ts";
import { isUnreadable, listSegmentsNewestFirst, type SegmentInfo, searchSegment } from "./reader.ts";
import type { AuditEntry } from "./records.ts";

/** The last record that a consumer has. `time` detects a log that was rolled back and has reused `seq`. */
export interface Cursor {
  seq: number;
  time?: number;
}

/** Returns the head in `dir`. Throws if it is invalid, or if `keys` belong to another log. */
export function requireHead(dir: string, keys: ReaderKeys): SignedHead {
  const head = readHead(dir);
  if (!head) {
    const hint = "Check --home or --archive, then run `sp audit verify`.";
    throw new SealpostError("audit_unavailable", `The signed head in ${dir} is missing or damaged.`, hint);
  }
  if (head.signer === formatSignerKey(keys) && head.recipient === getRecipientKey(keys)) return head;
  const hint = "Check --home and --key-file. If both are right, the log was replaced: run `sp audit verify`.";
  throw createInvalidRequestError(`The log in ${dir} belongs to another key.`, hint);
}

/**
 * Yields each record after `cursor` up to the signed head, once and in order. An `unreadable` operator record, with the
 * last `seq` of the range, replaces each range that is missing or damaged.
 */
export async function* readSignedRecords(dir: string, keys: ReaderKeys, cursor: Cursor): AsyncIterable<AuditEntry> {
  const head = requireHead(dir, keys);
  if (head.seq < cursor.seq) throw createPositionError(`The signed log ends at record ${head.seq}`, cursor);
  if (head.seq === cursor.seq) return;
  const segments: SegmentInfo[] = [];
  for (const info of listSegmentsNewestFirst(dir, head.signer, head)) {
    if (info.segment > head.segment) continue;
    segments.push(info);
    if (info.header && info.header.previousSeq < cursor.seq) break;
  }

  let lastSeq = cursor.seq;
  const query = { after: cursor.seq - 1, before: head.seq + 1 };
  for (const info of segments.reverse()) {
    for (const entry of (await Array.fromAsync(searchSegment(dir, keys, info, query))).reverse()) {
      if (isUnreadable(entry)) continue;
      if (entry.seq === cursor.seq && entry.time !== (cursor.time ?? entry.time))
        throw createPositionError(`Record ${entry.seq} has changed`, cursor);
      if (entry.seq <= lastSeq) continue;
      if (entry.seq > lastSeq + 1) yield createGapEntry(dir, lastSeq + 1, entry.seq - 1, entry.time);
      lastSeq = entry.seq;
      yield entry;
    }
  }
  if (lastSeq < head.seq) yield createGapEntry(dir, lastSeq + 1, head.seq, head.time);
}

export function getCursor(entry: AuditEntry): Cursor {
  return { seq: entry.seq, time: isUnreadable(entry) ? undefined : entry.time };
}

/** Throws if the range was archived, because its records can still be exported. */
function createGapEntry(dir: string, firstSeq: number, lastSeq: number, time: number): AuditEntry {
  const archivedSeq = getArchivedSeq(dir) ?? 0;
  if (firstSeq <= archivedSeq) {
    throw createInvalidRequestError(
      `Records ${firstSeq} to ${archivedSeq} were archived before this command read them.`,
      `Run it once with --archive DIRECTORY and without --follow, or skip them with --after ${archivedSeq}.`,
    );
  }
  const detail = `Records ${firstSeq} to ${lastSeq} are missing or cannot be read. Run sp audit verify.`;
  return { type: "operator", event: "unreadable", detail, seq: lastSeq, time, unattested: true };
}

function createPositionError(observation: string, { seq }: Cursor): SealpostError {
  return new SealpostError(
    "audit_unavailable",
    `${observation}, so the log cannot be continued after record ${seq}.`,
    "Check --after. If it is right, the log was rolled back: run `sp audit verify --witness`. To start again, remove the cursor file.",
  );
}
