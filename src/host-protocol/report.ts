import { createCipheriv, createHmac, type KeyObject, randomBytes } from "node:crypto";
import { createSharedKey, deriveKey } from "../crypto/keys.ts";
import type { ErrorDetails } from "../errors/errors.ts";
import type { Signer } from "./order.ts";
import { joinSigned, signJson } from "./signed.ts";

export const REPORT_NAMESPACE = "report@sealpost";
export const REPORT_MAX_BYTES = 2 * 1024 * 1024;

/** A host with a mailbox reports at least this often. */
export const HEARTBEAT_MS = 60 * 60_000;

const AGE_CHUNK_BYTES = 64 * 1024;

/**
 * The result of an order. `stdout` and `stderr` are base64. The `facts` outcome has no data: every report has the
 * facts.
 */
export type OrderResult =
  | { outcome: "ran"; exitCode: number; timedOut: boolean; truncated: boolean; stdout: string; stderr: string }
  | ({ outcome: "refused" } & ErrorDetails)
  | { outcome: "facts" | "unknown" };

/** An entry of the host's log. `id` is set only for a verified order. */
export interface HostEvent {
  time: string;
  event: string;
  id?: string;
  detail: string;
}

export interface Report {
  version: 1;
  host: string;
  /** Increments with each report. */
  sequence: number;
  time: string;
  /** Absent from a heartbeat. */
  order?: { id: string; digest: string; answer: OrderResult };
  facts: { stage: string; problem?: string; [name: string]: unknown };
  signers: { serial: number; keys: string[] };
  recent: HostEvent[];
}

/** Signs the report, and encrypts both to the signers as an age v1 file (c2sp.org/age). */
export function sealReport(report: Report, key: KeyObject, signers: Signer[]): Buffer {
  const plaintext = joinSigned(signJson(key, REPORT_NAMESPACE, report));
  const fileKey = randomBytes(16);
  const header = `age-encryption.org/v1\n${signers.map((signer) => createRecipientStanza(fileKey, signer)).join("")}---`;
  const mac = createHmac("sha256", deriveKey(fileKey, "", "header")).update(header);
  const nonce = randomBytes(16);
  const payloadKey = deriveKey(fileKey, nonce, "payload");
  const parts: Buffer[] = [Buffer.from(`${header} ${encodeUnpaddedBase64(mac.digest())}\n`), nonce];
  for (let start = 0; start < plaintext.length; start += AGE_CHUNK_BYTES) {
    const end = start + AGE_CHUNK_BYTES;
    const counter = Buffer.alloc(12);
    counter.writeUInt32BE(start / AGE_CHUNK_BYTES, 7);
    counter[11] = end >= plaintext.length ? 1 : 0;
    parts.push(encryptChunk(payloadKey, counter, plaintext.subarray(start, end)));
  }
  return Buffer.concat(parts);
}

function createRecipientStanza(fileKey: Buffer, { readingKey }: Signer): string {
  const { key, ephemeral } = createSharedKey(Buffer.from(readingKey, "base64url"), "age-encryption.org/v1/X25519");
  return `-> X25519 ${encodeUnpaddedBase64(ephemeral)}\n${encodeUnpaddedBase64(encryptChunk(key, Buffer.alloc(12), fileKey))}\n`;
}

function encryptChunk(key: Buffer, nonce: Buffer, plaintext: Buffer): Buffer {
  const cipher = createCipheriv("chacha20-poly1305", key, nonce, { authTagLength: 16 });
  return Buffer.concat([cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
}

function encodeUnpaddedBase64(bytes: Buffer): string {
  return bytes.toString("base64").replace(/=+$/, "");
}
