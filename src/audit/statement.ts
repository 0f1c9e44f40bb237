// Heads and segment headers are statements: flat JSON objects that carry their own signature.
import type { KeyObject } from "node:crypto";
import * as z from "zod";
import { signMessage, verifyMessage } from "../host-protocol/sshsig.ts";

const NAMESPACE = "audit@sealpost";

/** The maximum size of a statement, including its line feed. */
export const STATEMENT_MAX_BYTES = 4096;

/** An unsigned integer that fits a frame's 6-byte field. */
export const uint48Schema = z
  .int()
  .min(0)
  .lt(2 ** 48);
export const hex32Schema = z.string().regex(/^[0-9a-f]{64}$/);
/** Requires the exact line wrapping of `signMessage`, because a signature does not cover its own armour. */
export const signatureSchema = z
  .string()
  .regex(/^-----BEGIN SSH SIGNATURE-----\n(\S{70}\n)*\S{1,70}\n-----END SSH SIGNATURE-----\n$/);

export function signStatement<T extends object>(fields: T, key: KeyObject): T & { signature: string } {
  return { ...fields, signature: signMessage(key, NAMESPACE, encodeCanonicalFields(fields)) };
}

export function isSignedBy(statement: { signature?: string }, signer: string): boolean {
  const { signature, ...fields } = statement;
  return signature !== undefined && verifyMessage([signer], NAMESPACE, encodeCanonicalFields(fields), signature);
}

export function serializeStatement(statement: object): Buffer {
  return Buffer.from(`${JSON.stringify(statement)}\n`);
}

/** The length of the first line with its line feed, or 0 if that line is too long for a statement. */
export function getLineLength(bytes: Buffer): number {
  return bytes.subarray(0, STATEMENT_MAX_BYTES).indexOf("\n") + 1;
}

/** Parses `text` with `schema`, in any JSON layout, and orders the fields as `schema` does. Checks no signature. */
export function readStatement<T>(schema: z.ZodType<T>, text: string): T | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

function encodeCanonicalFields(fields: object): Buffer {
  return Buffer.from(JSON.stringify(fields, Object.keys(fields).sort()));
}
