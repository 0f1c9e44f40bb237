import type { ExecutorOutput } from "../../channel-api/executor.ts";
import type { Headers } from "../../protocol/call.ts";
import type { HeadMessage } from "../../protocol/messages.ts";
import type { OutputStream } from "../../protocol/output.ts";

/** Buffers, unredacted, a response that the executor itself reads: a token response or a credential check. */
export class ResponseCollector implements ExecutorOutput {
  status = 0;
  headers: Headers = {};
  readonly #chunks: Buffer[] = [];
  #size = 0;
  readonly #maxBytes: number;
  readonly #onOverflow: () => void;

  /** `onOverflow` is called once the body exceeds `maxBytes`, and must stop the transfer. */
  constructor(maxBytes: number, onOverflow: () => void) {
    this.#maxBytes = maxBytes;
    this.#onOverflow = onOverflow;
  }

  getBody(): Buffer {
    return Buffer.concat(this.#chunks, Math.min(this.#size, this.#maxBytes));
  }

  head({ status, headers }: HeadMessage): void {
    this.status = status;
    this.headers = headers;
  }

  write(_stream: OutputStream, chunk: Buffer): boolean {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    if (this.#size > this.#maxBytes) this.#onOverflow();
    return true;
  }

  // The collector never pauses and never masks.
  setResumeHandler(): void {}
  setMaskingMode(): void {}
  reportMask(): void {}
}
