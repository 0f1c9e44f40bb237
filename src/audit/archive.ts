// Selects and copies the segments of an archive, which is a log directory with a head of its own.
import { existsSync, mkdirSync, realpathSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { createInvalidRequestError, type SealpostError } from "../errors/errors.ts";
import { replaceFile, syncPath } from "../system/files.ts";
import { getSegmentPath, listSegments, readHeader, readSegment, readTrustedHead } from "./files.ts";
import { HEAD_FILE, type Position, type SignedHead } from "./head.ts";
import { PIECES_DIRECTORY } from "./log-source.ts";
import type { SegmentHeader } from "./segment.ts";

/** Returns the end of the segment before `header`. */
export function getPreviousEnd(header: SegmentHeader): Position {
  const { segment, previousLength: length, previousDigest: digest, previousSeq: seq } = header;
  return { segment: segment - 1, length, digest, seq };
}

/**
 * Returns the end of the last segment to archive: each record up to it is older than `before`, and the segment of `head`
 * stays. The result comes from unverified headers.
 */
export function findArchiveEnd(dir: string, head: SignedHead, before: number): Position | undefined {
  const segments = listSegments(dir).filter((segment) => segment <= head.segment);
  const headers = segments.slice(1).flatMap((segment) => readHeader(dir, segment) ?? []);
  const firstRecentIndex = headers.findIndex((header) => (header.previousLatest ?? -Infinity) >= before);
  let unattestedFrom = Infinity;
  for (const [index, header] of [...headers.entries()].reverse()) {
    // Unattested records stay with the later header that marks them. A header with a gap has no digest to sign.
    unattestedFrom = Math.min(unattestedFrom, header.unattestedFrom ?? Infinity);
    const isOldEnough = firstRecentIndex === -1 || index < firstRecentIndex;
    if (isOldEnough && header.previousSeq < unattestedFrom && !header.gap) return getPreviousEnd(header);
  }
  return undefined;
}

/**
 * Creates `archive` if it is missing, and returns its head if it has one. Throws unless the log in `dir` can continue it.
 */
export function prepareArchive(dir: string, archive: string, signer: string): SignedHead | undefined {
  // The parent must exist, so that an unmounted disk is an error.
  const parent = realpathSync(dirname(archive));
  const realPath = existsSync(archive) ? realpathSync(archive) : parent;
  if (`${realPath}${sep}`.startsWith(`${realpathSync(dir)}${sep}`))
    throw createDirectoryError(archive, "is inside the log's own directory");
  if (!existsSync(archive)) mkdirSync(archive, { mode: 0o700 });
  syncPath(parent);
  if (existsSync(join(archive, PIECES_DIRECTORY))) throw createDirectoryError(archive, "is a witness");
  const head = readTrustedHead(archive, signer);
  if (!head && existsSync(join(archive, HEAD_FILE)))
    throw createDirectoryError(archive, `has a ${HEAD_FILE} that this log's key did not sign`);
  if (head && head.segment + 1 < (listSegments(dir)[0] ?? 1))
    throw createDirectoryError(archive, `ends at record ${head.seq}, and the next records are in another archive`);
  return head;
}

/** Durably copies the segments of `dir` up to `lastSegment` into `archive`. It never replaces different content. */
export async function copySegments(dir: string, archive: string, lastSegment: number): Promise<void> {
  for (const segment of listSegments(dir).filter((candidate) => candidate <= lastSegment)) {
    const bytes = readSegment(dir, segment);
    const path = getSegmentPath(archive, segment);
    if (existsSync(path) && !readSegment(archive, segment).equals(bytes))
      throw createDirectoryError(archive, `has a different segment ${segment}`);
    // An equal file is written again, because it may be a link to the original, or not yet on disk.
    replaceFile(path, bytes);
    await nextTurn();
  }
}

function createDirectoryError(archive: string, reason: string): SealpostError {
  return createInvalidRequestError(`${archive} ${reason}.`, "The log is unchanged. Name a new directory.");
}
