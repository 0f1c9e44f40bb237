import { randomBytes, timingSafeEqual } from "node:crypto";

/** A byte string to search for. */
export interface IndexKey {
  /** Bytes, as Latin-1 text. */
  text: string;
  /** Where the least guessable span of `text` ends, as a fraction of its length. Default: 1. */
  anchor?: number;
}

export type KeyListener<Key> = (key: Key, start: number) => void;

/** A window of `wordCount` 32-bit words is hashed every `stride` bytes, so a key has `stride` overlapping windows. */
interface Tier {
  wordCount: number;
  stride: number;
}

interface Entry<Key> {
  key: Key;
  tier: Tier;
  /** The index of the window in `key.text`. */
  windowIndex: number;
}

/** A key belongs to the first tier whose windows fit in it. Each tier that has a key costs one pass over the input. */
const TIERS: Tier[] = [
  { wordCount: 4, stride: 4 },
  { wordCount: 3, stride: 2 },
  { wordCount: 2, stride: 1 },
  { wordCount: 1, stride: 1 },
];
const getSpanLength = ({ wordCount, stride }: Tier): number => 4 * wordCount + stride - 1;
/** The number of bytes that the windows of a long key cover together. */
export const MAX_SPAN_BYTES = getSpanLength(TIERS[0] as Tier);
export const MIN_KEY_BYTES = 4;
/** A larger Bloom filter would not stay in the CPU cache. */
const MAX_FILTER_WORDS = 2 ** 16;
const FILTER_WORDS_PER_ENTRY = 4;

/**
 * Finds secret keys with work that does not depend on partial matches. It looks up a randomly keyed hash of each
 * sampled window of the input, and compares a candidate in constant time. Input that matches less than a whole window
 * therefore takes the same path as unrelated input.
 */
export class SecretIndex<Key extends IndexKey> {
  readonly #hashKey = Int32Array.from({ length: 5 }, () => randomBytes(4).readInt32LE() | 1);
  readonly #entries = new Map<number, Entry<Key>[]>();
  readonly #tiers = new Set<Tier>();
  /** A Bloom filter over the keys of `#entries`, with two bits in one word for each. */
  #filter = new Int32Array(1024);

  /** `key.text` must have at least `MIN_KEY_BYTES`. */
  add(key: Key): void {
    const { text, anchor = 1 } = key;
    const tier = TIERS.find((candidate) => getSpanLength(candidate) <= text.length) as Tier;
    const spanStart = Math.max(0, Math.round(anchor * text.length) - getSpanLength(tier));
    const view = createView(Buffer.from(text.slice(spanStart, spanStart + MAX_SPAN_BYTES), "latin1"));
    this.#tiers.add(tier);
    for (let windowIndex = spanStart; windowIndex < spanStart + tier.stride; windowIndex++) {
      const hash = hashWindow(view, windowIndex - spanStart, tier.wordCount, this.#hashKey);
      const entry = { key, tier, windowIndex };
      if (!this.#entries.get(hash)?.push(entry)) this.#entries.set(hash, [entry]);
      this.#addToFilter(hash);
    }
    const wordCount = this.#filter.length;
    if (wordCount < Math.min(MAX_FILTER_WORDS, this.#entries.size * FILTER_WORDS_PER_ENTRY)) {
      this.#rebuildFilter(2 * wordCount);
    }
  }

  /** Removes each key for which `shouldRemove` returns true, in one pass over all entries. */
  remove(shouldRemove: (key: Key) => boolean): void {
    const isRetained = ({ key }: Entry<Key>): boolean => !shouldRemove(key);
    for (const [hash, entries] of this.#entries) {
      if (entries.every(isRetained)) continue;
      if (entries.some(isRetained)) this.#entries.set(hash, entries.filter(isRetained));
      else this.#entries.delete(hash);
    }
    this.#rebuildFilter(this.#filter.length);
  }

  /**
   * Calls `onMatch` for each key in `bytes`, which `view` must cover. Up to `ignoredBytes` at the start of a key are not compared, unless they
   * are in its window, so `start` may be negative. Returns whether any window of a key occurs.
   */
  search(bytes: Buffer, view: DataView, ignoredBytes: number, onMatch: KeyListener<Key>): boolean {
    let hasWindow = false;
    for (const tier of this.#tiers) {
      const candidates: number[] = [];
      for (let phase = 0; phase < 4; phase += tier.stride) {
        collectCandidates(view, phase, tier.wordCount, this.#hashKey, this.#filter, candidates);
      }
      for (const index of candidates) {
        for (const entry of this.#entries.get(hashWindow(view, index, tier.wordCount, this.#hashKey)) ?? []) {
          hasWindow = true;
          const start = index - entry.windowIndex;
          const firstIndex = Math.min(ignoredBytes, entry.windowIndex);
          if (entry.tier === tier && equalsKey(bytes, start, entry.key.text, firstIndex)) onMatch(entry.key, start);
        }
      }
    }
    return hasWindow;
  }

  #rebuildFilter(wordCount: number): void {
    this.#filter = new Int32Array(wordCount);
    for (const hash of this.#entries.keys()) this.#addToFilter(hash);
  }

  #addToFilter(hash: number): void {
    const index = (hash >>> 10) & (this.#filter.length - 1);
    this.#filter[index] = (this.#filter[index] as number) | (1 << hash) | (1 << (hash >>> 5));
  }
}

export function createView(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/**
 * The hot loop: `hashWindow` in rolling form, for every fourth index from `phase`. Appends the index of each window
 * that passes `filter` to `candidates`.
 */
function collectCandidates(
  view: DataView,
  phase: number,
  wordCount: number,
  hashKey: Int32Array,
  filter: Int32Array,
  candidates: number[],
): void {
  const firstFactor = hashKey[0] as number;
  const secondFactor = hashKey[1] as number;
  const weight1 = wordCount > 1 ? (hashKey[2] as number) : 0;
  const weight2 = wordCount > 2 ? (hashKey[3] as number) : 0;
  const weight3 = wordCount > 3 ? (hashKey[4] as number) : 0;
  const indexMask = (filter.length - 1) | 0;
  const lastIndex = (view.byteLength - 4) | 0;
  // The partial hashes of the windows that end 1, 2 and 3 words later.
  let sum1 = 0;
  let sum2 = 0;
  let sum3 = 0;
  for (let index = phase | 0; index <= lastIndex; index = (index + 4) | 0) {
    const mixed = mixWord(view.getInt32(index, true), firstFactor, secondFactor);
    const hash = (sum1 + mixed) >>> 2;
    sum1 = (sum2 + Math.imul(mixed, weight1)) | 0;
    sum2 = (sum3 + Math.imul(mixed, weight2)) | 0;
    sum3 = Math.imul(mixed, weight3);
    const filterWord = filter[(hash >>> 10) & indexMask] as number;
    if ((filterWord >>> hash) & (filterWord >>> (hash >>> 5)) & 1 && index >= 4 * (wordCount - 1)) {
      candidates.push(index - 4 * (wordCount - 1));
    }
  }
}

/** Returns 30 bits of a weighted sum of the window's mixed words. `hashKey` holds 2 mixing factors and 3 weights. */
function hashWindow(view: DataView, index: number, wordCount: number, hashKey: Int32Array): number {
  let sum = 0;
  for (let distance = 0; distance < wordCount; distance++) {
    const word = view.getInt32(index + 4 * (wordCount - 1 - distance), true);
    const mixed = mixWord(word, hashKey[0] as number, hashKey[1] as number);
    sum += distance === 0 ? mixed : Math.imul(mixed, hashKey[distance + 1] as number);
  }
  return sum >>> 2;
}

/** A keyed permutation that spreads a change of any byte over the whole word, so that near misses do not collide. */
function mixWord(word: number, firstFactor: number, secondFactor: number): number {
  const product = Math.imul(word, firstFactor);
  return Math.imul(product ^ (product >>> 16), secondFactor);
}

/** Whether `text` is at `start` in `bytes`, compared in constant time from `firstIndex` of `text`. */
function equalsKey(bytes: Buffer, start: number, text: string, firstIndex: number): boolean {
  if (start + firstIndex < 0 || start + text.length > bytes.length) return false;
  const expected = Buffer.from(text.slice(firstIndex), "latin1");
  return timingSafeEqual(bytes.subarray(start + firstIndex, start + text.length), expected);
}
