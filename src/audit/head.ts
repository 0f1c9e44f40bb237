import { createHash } from "node:crypto";
import * as z from "zod";
import {
  hex32Schema,
  isSignedBy,
  readStatement,
  serializeStatement,
  signatureSchema,
  uint48Schema,
} from "./statement.ts";

export const HEAD_FILE = "head.json";
export const HEAD_FORMAT = "sealpost-audit-head/1";

/**
 * A position between two frames. Each header records the previous segment's end, so it commits to all earlier bytes.
 */
export interface Position {
  segment: number;
  /** The byte offset in the segment. */
  length: number;
  /** The SHA-256 of the segment's first `length` bytes. */
  digest: string;
  /** The sequence number of the last record before this position. The first record is 1. */
  seq: number;
}

export type SegmentPrefix = Pick<Position, "length" | "digest">;

export interface SignedHead extends Position {
  format: typeof HEAD_FORMAT;
  time: number;
  /** The highest vault generation recorded in the log. */
  generation: number;
  signer: string;
  /** The public key to which a locked daemon encrypts records. */
  recipient: string;
  /** The segments before this one were archived, and may be absent. */
  firstSegment?: number;
  signature: string;
}

const headSchema = z.strictObject({
  format: z.literal(HEAD_FORMAT),
  segment: uint48Schema,
  length: uint48Schema,
  digest: hex32Schema,
  seq: uint48Schema,
  time: uint48Schema,
  generation: uint48Schema,
  signer: z.string().regex(/^ssh-ed25519 [A-Za-z0-9+/]+$/),
  recipient: hex32Schema,
  firstSegment: uint48Schema.optional(),
  signature: signatureSchema,
});

/** Parses a `head.json`, tolerating a byte order mark or line ending added by an editor or git. */
export function parseHead(bytes: Buffer): SignedHead | undefined {
  return parseExactHead(Buffer.from(`${decodeText(bytes).replace(/\r?\n$/, "")}\n`));
}

/**
 * Returns the head that serializes to exactly `bytes`, if its own `signer` signed it. The caller decides whether to
 * trust that signer.
 */
export function parseExactHead(bytes: Buffer): SignedHead | undefined {
  const head = parseSignedHead(bytes);
  return head && serializeStatement(head).equals(bytes) ? head : undefined;
}

/** Returns the reason that `bytes` failed to parse as a head. */
export function describeHeadError(bytes: Buffer): string {
  return parseSignedHead(bytes)
    ? "was reformatted: its signature holds, but its white space, line end or spelling is not as it was written"
    : "is missing, damaged or of a later format";
}

function parseSignedHead(bytes: Buffer): SignedHead | undefined {
  const head = readStatement(headSchema, decodeText(bytes));
  return head && isSignedBy(head, head.signer) ? head : undefined;
}

function decodeText(bytes: Buffer): string {
  return bytes.toString().replace(/^\ufeff/, "");
}

/** Returns whether the first `position.length` bytes of `segment` hash to `position.digest`. */
export function containsPosition(segment: Buffer, position: SegmentPrefix): boolean {
  return createHash("sha256").update(segment.subarray(0, position.length)).digest("hex") === position.digest;
}

export function comparePositions(a: Position, b: Pick<Position, "segment" | "length">): number {
  return a.segment - b.segment || a.length - b.length;
}
