import { createHash, type Hash, hash } from "node:crypto";
import { stringifyCanonical } from "../system/json.ts";

/** Returns the SHA-256 of `bytes` in hex, the encoding of every digest in Sealpost. */
export function hashBytes(bytes: Buffer | string): string {
  return hash("sha256", bytes);
}

/** Returns the SHA-256 of `value` as canonical JSON, so the order of its keys has no effect. */
export function hashValue(value: unknown): string {
  return hashBytes(stringifyCanonical(value));
}

/** `hashBytes` for a stream. Most outputs have one chunk, for which creating a `Hash` costs more than hashing. */
export class StreamDigest {
  #firstChunk: Buffer | undefined;
  #hash: Hash | undefined;

  /** `chunk` must not be modified afterwards. */
  addChunk(chunk: Buffer): void {
    if (this.#firstChunk) this.#hash ??= createHash("sha256").update(this.#firstChunk);
    this.#firstChunk = this.#hash ? undefined : chunk;
    this.#hash?.update(chunk);
  }

  getDigest(): string {
    return this.#hash?.digest("hex") ?? hashBytes(this.#firstChunk ?? "");
  }
}
