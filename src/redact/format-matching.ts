export interface Span {
  start: number;
  end: number;
}

/** Returns the span to mask around `marker`, if any. Unless `isLast`, it returns "more" if it needs more input. */
export type Format = (bytes: Buffer, marker: Span, isLast: boolean) => Span | "more" | undefined;

/** The longest value that is masked for its format alone, and therefore the most that a stream buffers for one. */
export const MAX_FORMAT_BYTES = 32 * 1024;

/** Matches at least `minLength` bytes of `alphabet` from `start`. */
export function matchRun(
  bytes: Buffer,
  start: number,
  alphabet: Uint8Array,
  minLength: number,
  isLast: boolean,
): ReturnType<Format> {
  const limit = Math.min(bytes.length, start + MAX_FORMAT_BYTES);
  let end = start;
  while (end < limit && alphabet[bytes[end] as number]) end++;
  if (end === bytes.length && !isLast) return "more";
  return end - start >= minLength ? { start, end } : undefined;
}

/** Returns up to `length` bytes that precede `marker`, as Latin-1 text. */
export function readPrefix(bytes: Buffer, marker: Span, length: number): string {
  return bytes.toString("latin1", Math.max(0, marker.start - length), marker.start);
}
