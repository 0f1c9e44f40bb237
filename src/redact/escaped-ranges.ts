import {
  CR,
  createByteSet,
  EQUALS,
  ESCAPE,
  EscapeDecodings,
  endsInEncodedRun,
  MIN_WRAPPED_RUN,
  skipColourCodes,
  skipLineBreak,
} from "./escapes.ts";
import type { Span } from "./format-matching.ts";

/** After an escape, at least this many bytes are assumed to contain more, which bounds the escapes that are examined. */
const MIN_SKIPPED_BYTES = 32;
/** The number of skipped bytes doubles up to this while escapes are dense. */
const MAX_SKIPPED_BYTES = 1024;
/** Covers an indentation, or the escapes in `MIN_SKIPPED_BYTES`. */
const MAX_GAP_BYTES = 80;

const ESCAPE_OPENERS = ["\\", "%", "&", "\x1b"];
const UPPER_HEX = createByteSet(/[\dA-F]/);
const LOWER_HEX = createByteSet(/[\da-f]/);
const LINE_BREAK_OPENERS = createByteSet(/[\r\n\\]/);
const LAST_DIGIT = 0x39;
const DECODINGS = new EscapeDecodings();

/** Returns the index of the first escape of one kind at or after `fromIndex`, or -1. `text` equals `bytes`. */
type EscapeFinder = (bytes: Buffer, text: string, fromIndex: number, opener: string) => number;

/**
 * Returns the ranges of `bytes` that are within `radius` of an escape, sorted and disjoint, and likewise those within
 * `quotedRadius` of a quoted-printable escape, because an equals sign is usually literal. They may cover more than that.
 */
export function findEscapedRanges(
  bytes: Buffer,
  radius: number,
  quotedRadius: number,
): { escaped: Span[]; quotedPrintable: Span[] } {
  const text = bytes.toString("latin1");
  const escaped = collectRanges(bytes, text, radius, findWrappedLine, "\n", []);
  for (const opener of ESCAPE_OPENERS) collectRanges(bytes, text, radius, findEscape, opener, escaped);
  const quoted = collectRanges(bytes, text, quotedRadius, findQuotedPrintable, "=", []);
  const merged = mergeRanges(escaped);
  return {
    escaped: merged,
    quotedPrintable: quoted.length > 0 ? extendRanges(quoted, merged, 6 * quotedRadius) : quoted,
  };
}

/** Whether another decoding pass would change `bytes`. */
export function containsEscape(bytes: Buffer): boolean {
  const text = bytes.toString("latin1");
  return text.includes("\\") || ESCAPE_OPENERS.some((opener) => findEscape(bytes, text, 0, opener) >= 0);
}

/** Appends a range for each run of the escapes that `findNext` finds to `ranges`, and returns it. */
function collectRanges(
  bytes: Buffer,
  text: string,
  radius: number,
  findNext: EscapeFinder,
  opener: string,
  ranges: Span[],
): Span[] {
  let range: Span | undefined;
  let skippedBytes = 0;
  for (let index = findNext(bytes, text, 0, opener); index >= 0;) {
    const start = Math.max(0, index - radius);
    if (range && start <= range.end) {
      skippedBytes = Math.min(MAX_SKIPPED_BYTES, 2 * skippedBytes);
    } else {
      range = { start, end: 0 };
      ranges.push(range);
      skippedBytes = MIN_SKIPPED_BYTES;
    }
    range.end = Math.min(bytes.length, index + skippedBytes - MIN_SKIPPED_BYTES + MAX_GAP_BYTES + radius);
    index = findNext(bytes, text, index + skippedBytes + 1, opener);
  }
  return ranges;
}

function findEscape(bytes: Buffer, text: string, fromIndex: number, opener: string): number {
  let index = text.indexOf(opener, fromIndex);
  while (index >= 0 && !startsEscape(bytes, index)) index = text.indexOf(opener, index + 1);
  return index;
}

function startsEscape(bytes: Buffer, index: number): boolean {
  return bytes[index] === ESCAPE ? skipColourCodes(bytes, index) >= 0 : DECODINGS.read(bytes, index) > 0;
}

function findQuotedPrintable(bytes: Buffer, text: string, fromIndex: number): number {
  let index = text.indexOf("=", fromIndex);
  while (index >= 0 && !startsQuotedPrintable(bytes, index)) index = text.indexOf("=", index + 1);
  return index;
}

/**
 * Logs are full of `key=20` and `id=ab12`, so two decimal digits never count, and lower-case digits only in `=3d` or
 * before another escape. `listPatterns` has spellings with the decimal ones.
 */
function startsQuotedPrintable(bytes: Buffer, index: number): boolean {
  const first = bytes[index + 1] ?? 0;
  const second = bytes[index + 2] ?? 0;
  if (LINE_BREAK_OPENERS[first]) return skipLineBreak(bytes, index + 1) >= 0;
  if (first <= LAST_DIGIT && second <= LAST_DIGIT) return false;
  if (UPPER_HEX[first] && UPPER_HEX[second]) return true;
  if (!LOWER_HEX[first] || !LOWER_HEX[second]) return false;
  return bytes[index + 3] === EQUALS || String.fromCharCode(first, second) === "3d";
}

function findWrappedLine(bytes: Buffer, text: string, fromIndex: number): number {
  let index = text.indexOf("\n", Math.max(fromIndex, MIN_WRAPPED_RUN));
  while (index >= 0 && !endsInEncodedRun(bytes, bytes[index - 1] === CR ? index - 1 : index)) {
    index = text.indexOf("\n", index + MIN_WRAPPED_RUN);
  }
  return index;
}

/** Adds to `ranges` the parts of `others` within `distance` of them, since other escapes lengthen a spelling. */
function extendRanges(ranges: Span[], others: Span[], distance: number): Span[] {
  const extended = [...ranges];
  let firstIndex = 0;
  for (const { start, end } of ranges) {
    while ((others[firstIndex]?.end ?? Number.POSITIVE_INFINITY) < start - distance) firstIndex++;
    for (let index = firstIndex; (others[index]?.start ?? Number.POSITIVE_INFINITY) <= end + distance; index++) {
      const other = others[index] as Span;
      extended.push({ start: Math.max(other.start, start - distance), end: Math.min(other.end, end + distance) });
    }
  }
  return mergeRanges(extended);
}

/** Sorts `ranges` and merges those that overlap, in place. */
function mergeRanges(ranges: Span[]): Span[] {
  if (ranges.length < 2) return ranges;
  const merged: Span[] = [];
  for (const range of ranges.sort((a, b) => a.start - b.start)) {
    const previous = merged.at(-1);
    if (previous && range.start <= previous.end) previous.end = Math.max(previous.end, range.end);
    else merged.push(range);
  }
  return merged;
}
