import { type CanonicalView, canonicalizeText, createCanonicalView } from "./canonical.ts";
import { findEscapedRanges } from "./escaped-ranges.ts";
import type { Span } from "./format-matching.ts";
import { MarkerIndex } from "./marker-index.ts";
import {
  createView,
  type IndexKey,
  type KeyListener,
  MAX_SPAN_BYTES,
  MIN_KEY_BYTES,
  SecretIndex,
} from "./secret-index.ts";
import { findSpellingEnd } from "./spelling.ts";
import { TAIL_BYTES } from "./window.ts";

export interface Pattern<Tag> extends IndexKey {
  tag: Tag;
}

export interface Match<Tag> {
  start: number;
  end: number;
  tag: Tag;
}

/** The text of `pattern`, or its canonical form. */
interface PatternKey<Tag> extends IndexKey {
  pattern: Pattern<Tag>;
}

/** A preceding `%` or backslash can absorb this many bytes of a pattern into an escape, as `\` does with `u0041`. */
const AMBIGUOUS_PREFIX_BYTES = 5;
/** The most source bytes that a stream allows for one escaped byte of a pattern. */
const MAX_EXPANSION = 32;
/** The backslashes that start a pattern are missing from its canonical form, and may take this many source bytes. */
const LEADING_BYTES = 24;
/** Around an escape, this covers any marker, and the windows of a key in both its raw and its canonical form. */
const WINDOW_RADIUS = 128;

/**
 * Finds many patterns at once, with any of their bytes escaped. It searches the raw input, and the canonical view of
 * the input near each escape. The work depends on the input and on the number and lengths of the secret patterns, but
 * not on partial matches: see `SecretIndex`.
 */
export class Matcher<Tag> {
  readonly #secrets = new SecretIndex<PatternKey<Tag>>();
  readonly #markers = new MarkerIndex<PatternKey<Tag>>();
  /** An upper bound on the length of a pattern. */
  #maxLength = 0;

  /** `markers` are public patterns, which may be as short as `MIN_KEY_BYTES`. */
  constructor({ secrets = [], markers = [] }: { secrets?: Pattern<Tag>[]; markers?: Pattern<Tag>[] }) {
    for (const pattern of secrets) this.addSecret(pattern);
    for (const pattern of markers) this.#addPattern(this.#markers, pattern);
  }

  addSecret(pattern: Pattern<Tag>): void {
    this.#addPattern(this.#secrets, pattern);
  }

  /** Removes the secret patterns that have one of `tags`. It visits every pattern, so pass many tags at once. */
  removeSecrets(tags: Set<Tag>): void {
    this.#secrets.remove(({ pattern }) => tags.has(pattern.tag));
  }

  /**
   * Returns each match that ends after `fromIndex`, ordered by start and then longest first. The result may include
   * earlier matches and duplicates. A match that starts over `TAIL_BYTES` before `fromIndex` is not found.
   */
  search(bytes: Buffer, fromIndex = 0, includesMarkers = true): Match<Tag>[] {
    const matches: Match<Tag>[] = [];
    const rawStart = Math.max(0, fromIndex - this.#maxLength);
    let hasWindow = this.#searchKeys(sliceFrom(bytes, rawStart), 0, includesMarkers, ({ text, pattern }, index) => {
      const start = rawStart + index;
      if (text === pattern.text) matches.push({ start, end: start + text.length, tag: pattern.tag });
    });

    const sourceStart = Math.max(0, fromIndex - Math.min(TAIL_BYTES, MAX_EXPANSION * this.#maxLength));
    const source = sliceFrom(bytes, sourceStart);
    const searchRanges = (allRanges: Span[], minEnd: number, isQuotedPrintable: boolean): boolean => {
      const ranges = allRanges.filter(({ end }) => end > minEnd);
      if (ranges.length === 0) return false;
      const view = createCanonicalView(source, ranges, isQuotedPrintable);
      return this.#searchKeys(view.bytes, AMBIGUOUS_PREFIX_BYTES, includesMarkers, (key, index) => {
        for (const { start, end, tag } of listSpellings(source, view, key, index)) {
          matches.push({ start: sourceStart + start, end: sourceStart + end, tag });
        }
      });
    };
    let ranges = findEscapedRanges(source, Math.min(WINDOW_RADIUS, this.#maxLength), this.#maxLength);
    let isComplete = false;
    if (this.#maxLength > WINDOW_RADIUS && ranges.escaped.length > 0) {
      // Decoding as far as the longest pattern reaches is costly, and needless unless a window of some key occurs.
      hasWindow ||= searchRanges(ranges.escaped, 0, false);
      hasWindow ||=
        rawStart > sourceStart && this.#containsWindow(bytes.subarray(sourceStart, rawStart + MAX_SPAN_BYTES));
      isComplete = !hasWindow;
      if (hasWindow || ranges.quotedPrintable.length > 0)
        ranges = findEscapedRanges(source, this.#maxLength, this.#maxLength);
    }
    if (!isComplete) searchRanges(ranges.escaped, fromIndex - sourceStart, false);
    searchRanges(ranges.quotedPrintable, fromIndex - sourceStart, true);
    return matches.length > 1 ? matches.sort((a, b) => a.start - b.start || b.end - a.end) : matches;
  }

  /** Returns whether any window of a secret key occurs in `bytes`. */
  #searchKeys(
    bytes: Buffer,
    ignoredBytes: number,
    includesMarkers: boolean,
    onMatch: KeyListener<PatternKey<Tag>>,
  ): boolean {
    const view = createView(bytes);
    if (includesMarkers) this.#markers.search(bytes, view, onMatch);
    return this.#secrets.search(bytes, view, ignoredBytes, onMatch);
  }

  #containsWindow(bytes: Buffer): boolean {
    return this.#searchKeys(bytes, 0, false, () => {});
  }

  #addPattern(index: { add(key: PatternKey<Tag>): void }, pattern: Pattern<Tag>): void {
    const { text, anchor } = pattern;
    const canonicalText = canonicalizeText(text);
    index.add({ text, anchor, pattern });
    if (canonicalText !== text && canonicalText.length >= MIN_KEY_BYTES)
      index.add({ text: canonicalText, anchor, pattern });
    this.#maxLength = Math.max(this.#maxLength, text.length);
  }
}

/** Returns the escaped spellings in `source` of the pattern whose `key` is at `viewIndex` in `view`. */
function listSpellings<Tag>(
  source: Buffer,
  view: CanonicalView,
  key: PatternKey<Tag>,
  viewIndex: number,
): Match<Tag>[] {
  const { text, tag } = key.pattern;
  const getSourceIndex = (offset: number): number => view.sourceMap.getSourceIndex(Math.max(0, viewIndex + offset));
  // The search of the raw input has reported a spelling without escapes.
  if (key.text === text && viewIndex >= 0 && getSourceIndex(text.length) - getSourceIndex(0) === text.length) return [];
  const matches: Match<Tag>[] = [];
  const lastStart = getSourceIndex(Math.min(AMBIGUOUS_PREFIX_BYTES, key.text.length));
  for (let start = Math.max(0, getSourceIndex(0) - LEADING_BYTES); start <= lastStart; start++) {
    const end = findSpellingEnd(source, start, text);
    if (end >= 0) matches.push({ start, end, tag });
  }
  return matches;
}

function sliceFrom(bytes: Buffer, start: number): Buffer {
  return start === 0 ? bytes : bytes.subarray(start);
}
