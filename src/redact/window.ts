import { MIN_WRAPPED_RUN } from "./escapes.ts";

const EMPTY: Buffer = Buffer.alloc(0);

/** The part of a stream that has not been searched yet, preceded by its context. */
export class Window {
  bytes = EMPTY;
  /** The index in `bytes` at which the next search resumes. */
  searchIndex = 0;
  /** The stream offset of `bytes[0]`. */
  offset = 0;

  append(chunk: Buffer): void {
    this.bytes = this.bytes.length === 0 ? chunk : concatenateBuffers(this.bytes, chunk);
  }

  /**
   * Discards the bytes before `resumeIndex`, except for the context and the last `retainedBytes`.
   * It retains a copy, so the caller may reuse its chunk.
   */
  advance(resumeIndex: number, retainedBytes = 0): void {
    const droppedBytes = Math.max(0, Math.min(resumeIndex - MIN_WRAPPED_RUN, this.bytes.length - retainedBytes));
    this.bytes = Buffer.from(this.bytes.subarray(droppedBytes));
    this.searchIndex = resumeIndex - droppedBytes;
    this.offset += droppedBytes;
  }
}

/** Avoids a copy if `prefix` already precedes `chunk` in memory, as it does for slices of one large buffer. */
function concatenateBuffers(prefix: Buffer, chunk: Buffer): Buffer {
  const start = chunk.byteOffset - prefix.length;
  if (start >= 0 && prefix.length >= MIN_WRAPPED_RUN) {
    const contiguous = Buffer.from(chunk.buffer, start, prefix.length + chunk.length);
    if (prefix.compare(contiguous, 0, prefix.length) === 0) return contiguous;
  }
  return Buffer.concat([prefix, chunk]);
}

/** The number of trailing bytes that a stream buffers. It exceeds the longest pattern with every byte escaped. */
export const TAIL_BYTES = 4096;
