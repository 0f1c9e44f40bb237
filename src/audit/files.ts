// File access for the audit directory. Any process of the same user can write there, so every read is bounded.

import { closeSync, constants, fstatSync, openSync, readdirSync, readSync, statSync } from "node:fs";
import { join } from "node:path";
import { getSystemCode, SealpostError } from "../errors/errors.ts";
import { replaceFile as replaceAnyFile } from "../system/files.ts";
import { HEAD_FILE, parseHead, type SignedHead } from "./head.ts";
import { parseHeader, SEGMENT_MAX_BYTES, type SegmentHeader } from "./segment.ts";
import { STATEMENT_MAX_BYTES } from "./statement.ts";

/** The daemon's umask clears the group bit. The system service keeps it, because the operator's ACL entry needs it. */
export const LOG_MODE = 0o640;

const SEGMENT_NAME = /^(\d{8})\.seg$/;

export function padNumber(number: number): string {
  return String(number).padStart(8, "0");
}

export function getSegmentPath(dir: string, segment: number): string {
  return join(dir, `${padNumber(segment)}.seg`);
}

/** Returns the segment numbers in `dir`, in ascending order. */
export function listSegments(dir: string): number[] {
  const numbers = readOrDefault(() => readdirSync(dir), []).flatMap((name) => SEGMENT_NAME.exec(name)?.[1] ?? []);
  return numbers.map(Number).sort((a, b) => a - b);
}

/** Returns the newest segment in `dir` and its size, or zeros if there is none. */
export function getLogEnd(dir: string): { segment: number; length: number } {
  const segment = listSegments(dir).at(-1) ?? 0;
  return { segment, length: readOrDefault(() => statSync(getSegmentPath(dir, segment)).size, 0) };
}

/** Returns a value that changes when the log in `dir` grows, or undefined if `dir` is unreadable. */
export function getLogVersion(dir: string): string | undefined {
  try {
    const { segment, length } = getLogEnd(dir);
    return segment === 0 ? undefined : `${segment}:${length}`;
  } catch {
    return undefined;
  }
}

export function readSegment(dir: string, segment: number): Buffer {
  return readRange(getSegmentPath(dir, segment), 0, SEGMENT_MAX_BYTES);
}

export function readHeader(dir: string, segment: number): SegmentHeader | undefined {
  return parseHeader(readRange(getSegmentPath(dir, segment), 0, STATEMENT_MAX_BYTES), segment);
}

export function readHeadBytes(dir: string): Buffer {
  return readRange(join(dir, HEAD_FILE), 0, STATEMENT_MAX_BYTES);
}

export function readHead(dir: string): SignedHead | undefined {
  return parseHead(readHeadBytes(dir));
}

/** Returns the head in `dir` if `signer` signed it. */
export function readTrustedHead(dir: string, signer: string): SignedHead | undefined {
  const head = readHead(dir);
  return head?.signer === signer ? head : undefined;
}

/** Returns the last record that `sp audit archive` removed from `dir`, if any. It does not verify the log. */
export function getArchivedSeq(dir: string): number | undefined {
  const [first = 1] = listSegments(dir);
  return first > 1 && first <= (readHead(dir)?.firstSegment ?? 1) ? readHeader(dir, first)?.previousSeq : undefined;
}

/**
 * Reads up to `maxBytes` of `path` from `offset`. Returns an empty buffer if `path` is missing or not a regular file.
 */
export function readRange(path: string, offset: number, maxBytes: number): Buffer {
  const fd = readOrDefault(() => openSync(path, constants.O_RDONLY | constants.O_NONBLOCK), undefined);
  if (fd === undefined) return Buffer.alloc(0);
  try {
    const stats = fstatSync(fd);
    if (!stats.isFile() || stats.size <= offset) return Buffer.alloc(0);
    const bytes = Buffer.allocUnsafe(Math.min(maxBytes, stats.size - offset));
    return bytes.subarray(0, readSync(fd, bytes, 0, bytes.length, offset));
  } finally {
    closeSync(fd);
  }
}

/** Atomically replaces `path`, with mode `LOG_MODE`. */
export function replaceLogFile(path: string, bytes: Buffer): void {
  replaceAnyFile(path, bytes, { mode: LOG_MODE });
}

/** Converts a system `error` to `audit_unavailable`. The message contains no path. */
export function createDiskError(failureMessage: string, error: unknown): SealpostError {
  if (error instanceof SealpostError) return error;
  const code = getSystemCode(error) ?? "unknown cause";
  const hint = ["ENOSPC", "EDQUOT"].includes(code)
    ? "The disk is full. Free some disk space, then retry."
    : "Check that the directory exists and that its owner and mode allow this, then retry.";
  return new SealpostError("audit_unavailable", `${failureMessage} (${code}).`, hint);
}

export function readOrDefault<T>(read: () => T, defaultValue: T): T {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(getSystemCode(error) ?? "")) return defaultValue;
    throw createDiskError("The audit log cannot be read", error);
  }
}
