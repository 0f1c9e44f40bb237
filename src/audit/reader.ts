import { createPrivateKey, type KeyObject } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { getLogEnd, listSegments, readHeader, readSegment, readTrustedHead } from "./files.ts";
import { comparePositions, containsPosition, type SegmentPrefix, type SignedHead } from "./head.ts";
import { formatSignerKey, type ReaderKeys, recoverSegmentKey } from "./keys.ts";
import type { AuditEntry, AuditRecord } from "./records.ts";
import { classifyTrailingBytes, type Frame, listFrames, openFrame, type SegmentHeader } from "./segment.ts";
import { getLineLength, isSignedBy } from "./statement.ts";

/** The longest that a search runs before it yields to the event loop. */
const TIME_SLICE_MS = 4;

export interface LogQuery {
  session?: string;
  /** An operation or a connection. A fleet's name also matches its members, and a connection its operations. */
  name?: string;
  /** The operations of connection `name`, to match those of their records that have no `connection` field. */
  operations?: string[];
  /** Matches a record's `outcome` or `code`. */
  outcome?: string;
  /** `since` and `until` are inclusive, in milliseconds since the epoch. */
  since?: number;
  until?: number;
  /** Matches records with a lower `seq`. Pass the last `seq` of one page to get the next. */
  before?: number;
  /** Matches records with a higher `seq`. */
  after?: number;
  limit?: number;
  /**
   * Returns a head that covers all that a running daemon has written. If it is set, records that no head covers are
   * unattested. Otherwise the newest segment's unsigned records are presumed to be the daemon's.
   */
  fetchLiveHead?(): Promise<SignedHead | undefined>;
  /** Aborts the search, even while no record matches. */
  signal?: AbortSignal;
}

/** A segment, with the metadata that the head and later headers record about it. */
export interface SegmentInfo {
  segment: number;
  header?: SegmentHeader;
  next?: SegmentHeader;
  /** Records with this `seq` or higher are unattested. */
  unattestedFrom: number;
  /** The prefix of the segment that a signature covers, directly or through the chain. */
  signedPrefix?: SegmentPrefix;
}

/**
 * Yields the records that match `query`, newest first. Data that cannot be decrypted yields an `unreadable` operator
 * record, regardless of the session, name and outcome filters. Only `verifyLog` detects missing records.
 */
export async function* readLog(dir: string, keys: ReaderKeys, query: LogQuery): AsyncIterable<AuditEntry> {
  const { since = 0, until = Infinity, before = Infinity, after = -1 } = query;
  const signer = formatSignerKey(keys);
  let remainingCount = query.limit ?? Infinity;
  const end = getLogEnd(dir);
  // Read before any segment, so that it covers only complete frames.
  const storedHead = readTrustedHead(dir, signer);
  const liveHead = storedHead && comparePositions(storedHead, end) >= 0 ? undefined : await query.fetchLiveHead?.();
  const head = liveHead?.signer === signer ? liveHead : storedHead;

  for (const info of listSegmentsNewestFirst(dir, signer, head)) {
    const { segment, header, next } = info;
    if (remainingCount <= 0 || (next && next.previousSeq <= after)) return;
    await nextTurn();
    if (segment > end.segment || (header && header.previousSeq + 1 >= before)) continue;
    if ((next?.previousLatest ?? since) < since || (next?.previousEarliest ?? until) > until) continue;

    const isNewest = segment === end.segment;
    const tail = { trustsUnsigned: isNewest && !query.fetchLiveHead, endOffset: isNewest ? end.length : Infinity };
    for await (const entry of searchSegment(dir, keys, info, query, tail)) {
      if (isUnreadable(entry) || matchesQuery(entry, query)) {
        if (remainingCount-- <= 0) return;
        yield entry;
      }
      // A session has no record before its start.
      if (isSessionStart(entry, query.session) && !entry.unattested) return;
    }
  }
}

/**
 * Yields one segment's records that match `query` or start its session, newest first. It skips the frames from
 * `endOffset`. With `trustsUnsigned`, records after the signed prefix are not marked as unattested.
 */
export async function* searchSegment(
  dir: string,
  keys: ReaderKeys,
  { segment, header, next, unattestedFrom, signedPrefix }: SegmentInfo,
  query: LogQuery,
  { trustsUnsigned = false, endOffset = Infinity } = {},
): AsyncIterable<AuditEntry> {
  const { since = 0, until = Infinity, before = Infinity, after = -1 } = query;
  const bytes = readSegment(dir, segment);
  // `sp audit archive` can remove a segment after it was listed.
  if (bytes.length === 0 && segment < (readTrustedHead(dir, formatSignerKey(keys))?.firstSegment ?? 1)) return;
  const key = header && recoverSegmentKey(createPrivateKey(keys.reading), header.ephemeral);
  const frames = key ? listFrames(bytes, header) : [];
  const last = frames.at(-1);
  const parsedLength = last?.end ?? getLineLength(bytes);
  // The newest segment may end in a frame that is being written, unless the head covers that frame.
  const isDamaged = next
    ? parsedLength < bytes.length
    : (signedPrefix?.length ?? 0) > parsedLength || classifyTrailingBytes(bytes.subarray(parsedLength)) === "damaged";
  if (!key || isDamaged) {
    const seq = next?.previousSeq ?? (last ? last.seq + last.count : (header?.previousSeq ?? -1) + 1);
    if (seq < before) yield createUnreadableEntry(segment, seq, next?.previousLatest ?? last?.time ?? 0);
  }
  if (!key) return;

  // A holder of the reading key can derive `key` and encrypt frames. Only a signed digest proves who wrote them.
  const isUnchanged = !signedPrefix || containsPosition(bytes, signedPrefix);
  const attestedLength = isUnchanged ? (trustsUnsigned ? Infinity : (signedPrefix?.length ?? 0)) : 0;
  let timeSliceEnd = 0;
  for (const frame of frames.reverse()) {
    if (frame.seq + frame.count - 1 <= after) return;
    if (frame.start >= endOffset || frame.seq >= before || frame.time < since || frame.time > until) continue;
    for (const entry of searchFrame(key, bytes, frame, query) ?? [
      createUnreadableEntry(segment, frame.seq, frame.time),
    ]) {
      if (entry.seq >= before || entry.seq <= after) continue;
      if (entry.seq >= unattestedFrom || frame.end > attestedLength) entry.unattested = true;
      yield entry;
    }
    query.signal?.throwIfAborted();
    if (performance.now() < timeSliceEnd) continue;
    await nextTurn();
    timeSliceEnd = performance.now() + TIME_SLICE_MS;
  }
}

/** `head` must be signed by `signer`. */
export function* listSegmentsNewestFirst(
  dir: string,
  signer: string,
  head: SignedHead | undefined,
): Iterable<SegmentInfo> {
  let next: SegmentHeader | undefined;
  let isNextAuthentic = false;
  let unattestedFrom = Infinity;
  for (const segment of listSegments(dir).reverse()) {
    if (next?.segment !== segment + 1) next = undefined;
    const header = readHeader(dir, segment);
    const isSigned = header !== undefined && isSignedBy(header, signer);
    const link = next && !next.gap && { length: next.previousLength, digest: next.previousDigest };
    const signedPrefix: SegmentPrefix | undefined =
      (isNextAuthentic && link) || (head?.segment === segment ? head : undefined);
    // Anyone can encrypt to the reading key, and so write a segment with an unsigned header.
    yield { segment, header, next, unattestedFrom: isSigned ? unattestedFrom : 0, signedPrefix };
    // `unattestedFrom` covers records before the header that declares it. Reset it once the search is past that range.
    if (header && header.previousSeq < unattestedFrom) unattestedFrom = Infinity;
    if (isSigned) unattestedFrom = Math.min(unattestedFrom, header.unattestedFrom ?? Infinity);
    isNextAuthentic =
      isSigned || (signedPrefix !== undefined && containsPosition(readSegment(dir, segment), signedPrefix));
    next = header;
  }
}

/** Returns the records in `frame` that match `query` or start its session, newest first, or undefined if `frame` is unreadable. */
function searchFrame(key: KeyObject, bytes: Buffer, frame: Frame, query: LogQuery): AuditEntry[] | undefined {
  // A substring test skips most lines without parsing them.
  const names = query.name === undefined ? [query.outcome ?? ""] : [query.name, ...(query.operations ?? [])];
  const substrings = (query.session === undefined ? names : [query.session]).map((text) =>
    JSON.stringify(text).slice(1, -1),
  );
  const entries: AuditEntry[] = [];
  try {
    for (const [index, line] of openFrame(key, bytes, frame).split("\n", frame.count).entries()) {
      if (!substrings.some((substring) => line.includes(substring))) continue;
      const record: AuditRecord = JSON.parse(line);
      if (typeof record.type !== "string") return undefined;
      if (matchesQuery(record, query) || isSessionStart(record, query.session))
        entries.push(Object.assign(record, { seq: frame.seq + index, time: frame.time }));
    }
  } catch {
    return undefined;
  }
  return entries.reverse();
}

export function matchesQuery(record: AuditRecord, query: LogQuery): boolean {
  const { session, name, connection, outcome, code } = record as Partial<
    Record<"session" | "name" | "connection" | "outcome" | "code", string>
  >;
  if (query.session !== undefined && session !== query.session) return false;
  if (query.outcome !== undefined && outcome !== query.outcome && code !== query.outcome) return false;
  if (query.name === undefined || name === query.name) return true;
  const names = [...(name ?? "").split(","), connection ?? ""];
  if (names.some((item) => item === query.name || item.startsWith(`${query.name}/`))) return true;
  return connection === undefined && names.some((item) => query.operations?.includes(item));
}

export function isUnreadable(entry: AuditEntry): boolean {
  return entry.type === "operator" && entry.event === "unreadable";
}

function isSessionStart(record: AuditRecord, session: string | undefined): boolean {
  return record.type === "session" && record.event === "started" && session !== undefined && record.session === session;
}

function createUnreadableEntry(segment: number, seq: number, time: number): AuditEntry {
  const detail = `Records in segment ${segment} cannot be read. Run sp audit verify.`;
  return { type: "operator", event: "unreadable", detail, seq, time, unattested: true };
}
