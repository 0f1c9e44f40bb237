import { containsEscape } from "./escaped-ranges.ts";
import {
  BACKSLASH,
  CR,
  EQUALS,
  ESCAPE,
  EscapeDecodings,
  INCOMPLETE,
  LF,
  OPENERS,
  SPACE,
  skipColourCodes,
  skipLineBreak,
} from "./escapes.ts";
import type { Span } from "./format-matching.ts";
import { createView } from "./secret-index.ts";
import { SourceMap } from "./source-map.ts";

/**
 * Text with every escape decoded, and without backslashes, colour codes, line breaks and indentation. A value and its
 * escaped spellings have the same canonical form. The conversion is lossy, and has no access to any secret.
 */
export interface CanonicalView {
  bytes: Buffer;
  sourceMap: SourceMap;
}

/** The number of nested encodings that are decoded. */
const MAX_PASSES = 6;

/** A control byte becomes the letter of its escape, since `\\t` may be a tab or a backslash and a letter. */
const FOLDED_BYTES = Uint8Array.from(
  { length: 256 },
  (_, byte) => ({ 8: "b", 9: "t", 12: "f" })[byte]?.charCodeAt(0) ?? byte,
);
const SPECIAL_BYTES = OPENERS.map((isOpener, byte) => isOpener | Number(FOLDED_BYTES[byte] !== byte)).with(EQUALS, 0);
const DECODINGS = new EscapeDecodings();
/** Shared by the views that fit in it, so a view is valid only until the next one is created. */
const SHARED_BUFFER = Buffer.alloc(2 ** 17);

/** Returns the canonical form of `text`. Both are Latin-1. */
export function canonicalizeText(text: string): string {
  if (!/[^ -$'-[\]-\xff]/.test(text)) return text;
  return createCanonicalView(Buffer.from(text, "latin1"), [{ start: 0, end: text.length }], false).bytes.toString(
    "latin1",
  );
}

/** Returns one view of the concatenated `ranges`, of which there must be at least one. */
export function createCanonicalView(source: Buffer, ranges: Span[], isQuotedPrintable: boolean): CanonicalView {
  const buffer = source.length <= SHARED_BUFFER.length ? SHARED_BUFFER : Buffer.allocUnsafe(source.length);
  const sourceMap = new SourceMap();
  let length = 0;
  for (const { start, end } of ranges) {
    sourceMap.addRun(length, start);
    length += source.copy(buffer, length, start, end);
  }
  let bytes = buffer.subarray(0, length);
  if (isQuotedPrintable) bytes = bytes.subarray(0, decodeQuotedPrintable(bytes, sourceMap));
  for (let pass = 0; pass < MAX_PASSES; pass++) {
    const previousLength = bytes.length;
    bytes = bytes.subarray(0, decodeInPlace(bytes, sourceMap));
    if (bytes.length === previousLength || !containsEscape(bytes)) break;
  }
  return { bytes, sourceMap };
}

/** `decodeInPlace` for quoted-printable, which is always the outermost encoding and has one level. */
function decodeQuotedPrintable(bytes: Buffer, sourceMap: SourceMap): number {
  sourceMap.startPass();
  let length = 0;
  let index = 0;
  for (let equals = bytes.indexOf(EQUALS); equals >= 0; equals = bytes.indexOf(EQUALS, Math.max(index, equals + 1))) {
    const softBreakEnd = skipLineBreak(bytes, equals + 1);
    if (softBreakEnd < 0 && (DECODINGS.read(bytes, equals) === 0 || (DECODINGS.ends[0] as number) < 0)) continue;
    bytes.copyWithin(length, index, equals);
    length += equals - index;
    if (softBreakEnd < 0) bytes[length++] = DECODINGS.values[0] as number;
    index = softBreakEnd < 0 ? equals + 3 : softBreakEnd;
    sourceMap.addRun(length, index);
  }
  bytes.copyWithin(length, index);
  return length + bytes.length - index;
}

/** Decodes one level of escapes in `bytes`, records the pass in `sourceMap`, and returns the new length. */
function decodeInPlace(bytes: Buffer, sourceMap: SourceMap): number {
  // Read once, since a bundle turns constants into variables.
  const specialBytes = SPECIAL_BYTES;
  const decodings = DECODINGS;
  const view = createView(bytes);
  const inputLength = bytes.length | 0;
  sourceMap.startPass();
  let length = 0;
  /** The output length at the last line break. A space there is indentation. */
  let lineStart = -1;
  for (let index = 0; index < inputLength;) {
    if (length !== lineStart) {
      for (; index + 4 <= inputLength; index = (index + 4) | 0, length = (length + 4) | 0) {
        const word = view.getInt32(index, true);
        const lowPair = (specialBytes[word & 0xff] as number) | (specialBytes[(word >>> 8) & 0xff] as number);
        if (lowPair | (specialBytes[(word >>> 16) & 0xff] as number) | (specialBytes[word >>> 24] as number)) break;
        view.setInt32(length, word, true);
      }
      while (index < inputLength && specialBytes[bytes[index] as number] === 0)
        bytes[length++] = bytes[index++] as number;
      if (index === inputLength) break;
    }
    const start = index;
    let value = bytes[index++] as number;
    // The last complete decoding is the longest.
    let last = value === EQUALS ? -1 : decodings.read(bytes, start) - 1;
    if (last >= 0 && decodings.ends[last] === INCOMPLETE) last--;
    const isEscape = last >= 0;
    if (isEscape) {
      value = decodings.values[last] as number;
      index = decodings.ends[last] as number;
    }
    const colourEnd = value === ESCAPE ? skipColourCodes(bytes, start) : -1;
    if (colourEnd >= 0) index = Math.max(index, colourEnd);
    else if (value === LF || value === CR) lineStart = length;
    else if (!(value === SPACE && length === lineStart) && (value !== BACKSLASH || isEscape)) {
      bytes[length++] = FOLDED_BYTES[value & 0xff] as number;
      for (value >>>= 8; value !== 0; value >>>= 8) {
        sourceMap.addRun(length, start);
        bytes[length++] = value;
      }
    }
    sourceMap.addRun(length, index);
  }
  return length;
}
