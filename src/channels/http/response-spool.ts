import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { getSystemCode, SealpostError } from "../../errors/errors.ts";
import { SpoolFile } from "../../system/spool-file.ts";

/** `memory` and `response` apply to one response, and `total` to all that are spooled at one time. */
export const RESPONSE_SPOOL_LIMITS = { memory: 256 * 1024, response: 2 * 1024 ** 3, total: 4 * 1024 ** 3 };
const CIPHER = "aes-256-ctr";

let totalBytes = 0;

/** Stores a response body that may contain a secret. What exceeds the memory limit is encrypted with a single-use key. */
export class ResponseSpool implements Disposable {
  readonly #key = randomBytes(32);
  readonly #iv = randomBytes(16);
  readonly #cipher = createCipheriv(CIPHER, this.#key, this.#iv);
  readonly #memoryChunks: Buffer[] = [];
  readonly #file: SpoolFile;
  #size = 0;

  constructor(directory: string) {
    this.#file = new SpoolFile(directory);
  }

  appendChunk(chunk: Buffer): void {
    if (chunk.length === 0) return;
    this.#size += chunk.length;
    totalBytes += chunk.length;
    if (this.#size > RESPONSE_SPOOL_LIMITS.response) {
      const message =
        "A response with a Content-Encoding may be at most 2 GiB, since it is searched before its release.";
      throw new SealpostError("too_large", message, "The request was sent. Ask your user to fetch the file.");
    }
    if (totalBytes > RESPONSE_SPOOL_LIMITS.total) {
      const message = "Too many compressed responses are being searched.";
      throw new SealpostError("busy", message, "The request was sent. Repeat it only if it changes nothing.");
    }
    try {
      // A copy, since a slice would retain the socket's whole read buffer.
      if (this.#size <= RESPONSE_SPOOL_LIMITS.memory) this.#memoryChunks.push(Buffer.from(chunk));
      else this.#file.appendChunk(this.#cipher.update(chunk));
    } catch (error) {
      const message = `The daemon has no disk space for this compressed response (${getSystemCode(error)}).`;
      throw new SealpostError("too_large", message, "The request was sent. Ask your user to free disk space.");
    }
  }

  *readChunks(): Generator<Buffer> {
    yield* this.#memoryChunks;
    const decipher = createDecipheriv(CIPHER, this.#key, this.#iv);
    for (const chunk of this.#file.readChunks()) yield decipher.update(chunk);
  }

  [Symbol.dispose](): void {
    totalBytes -= this.#size;
    this.#size = 0;
    this.#file.close();
  }
}
