import { CR, endsInEncodedRun, LF } from "./escapes.ts";
import { isHexDumpLine } from "./hex-dump.ts";
import { TAIL_BYTES } from "./window.ts";

/** How much of a line's end determines whether the line looks wrapped. */
const LINE_END_BYTES = 100;
const SOFT_BREAK = /[^=]=$/;

/**
 * Returns the index up to which `bytes` may be released, given that its last `chunkLength` bytes have just arrived.
 * It has no access to any secret, so what a stream buffers cannot confirm a guessed prefix.
 */
export function getReleaseIndex(bytes: Buffer, chunkLength: number): number {
  // A large chunk was probably split by a buffer size, possibly inside a multi-line secret, so only its last byte counts.
  const firstIndex = bytes.length - (chunkLength < TAIL_BYTES ? chunkLength : 1);
  const hasLineBreak = bytes.includes(LF, firstIndex) || bytes.includes(CR, firstIndex);
  for (let index = bytes.length - 1; hasLineBreak && index >= firstIndex; index--) {
    const byte = bytes[index];
    if ((byte === LF || byte === CR) && !isWrappedLine(bytes, index)) return index + 1;
  }
  return Math.max(0, bytes.length - TAIL_BYTES);
}

/** Whether the line that ends at `breakIndex` looks like wrapped base64, hex, quoted-printable or a hex dump. */
function isWrappedLine(bytes: Buffer, breakIndex: number): boolean {
  const end = bytes[breakIndex] === LF && bytes[breakIndex - 1] === CR ? breakIndex - 1 : breakIndex;
  if (endsInEncodedRun(bytes, end)) return true;
  const text = bytes.toString("latin1", Math.max(0, end - LINE_END_BYTES), end);
  const line = text.slice(text.lastIndexOf("\n") + 1);
  return SOFT_BREAK.test(line) || isHexDumpLine(line);
}
