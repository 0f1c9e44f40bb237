import type { Secret } from "../crypto/secret.ts";
import { FORMATS } from "./formats.ts";
import { searchHexDumps } from "./hex-dump.ts";
import { Masker, type MaskStream, type Tag } from "./masker.ts";
import { type Match, Matcher } from "./matcher.ts";
import { listPatterns, MIN_MASKED_LENGTH } from "./patterns.ts";

export { type MaskStream, MIN_MASKED_LENGTH };

/** The capacity for derived values of each lifetime. Beyond it, the least recently used quarter is evicted. */
export const MAX_DERIVED_VALUES = 1024;

/** A `request` value, such as a signature, is made for each request, and must not evict a `reusable` one. */
export type DerivedLifetime = "reusable" | "request";

export interface StreamOptions {
  /** Whether values recognised by their format are masked in addition to stored and derived values. Default: true. */
  formats?: boolean;
}

/** Masks secrets, in their common encodings, without changing the length in bytes. */
export class Redactor {
  #matcher: Matcher<Tag>;
  readonly #getMatcher = (): Matcher<Tag> => this.#matcher;
  /** The tag of each derived value, the most recently added last. */
  readonly #derivedTags: Record<DerivedLifetime, Map<string, symbol>> = { reusable: new Map(), request: new Map() };

  constructor(values: Iterable<Secret>) {
    this.#matcher = this.#createMatcher(values);
  }

  /** Replaces the stored values, in running streams too. Derived values stay masked. */
  replace(values: Iterable<Secret>): void {
    this.#matcher = this.#createMatcher(values);
  }

  /** Masks a derived value, in running streams too. Adding it again is cheap, and marks it as recently used. */
  add(value: Secret, lifetime: DerivedLifetime = "reusable"): void {
    const tags = this.#derivedTags[lifetime];
    const revealed = value.reveal();
    const cachedTag = tags.get(revealed);
    const tag = cachedTag ?? Symbol();
    tags.delete(revealed);
    tags.set(revealed, tag);
    if (cachedTag) return;
    for (const pattern of listPatterns(revealed, tag)) this.#matcher.addSecret(pattern);
    if (tags.size <= MAX_DERIVED_VALUES) return;
    const evicted = [...tags].slice(0, MAX_DERIVED_VALUES / 4);
    for (const [evictedValue] of evicted) tags.delete(evictedValue);
    this.#matcher.removeSecrets(new Set(evicted.map(([, evictedTag]) => evictedTag)));
  }

  maskText(text: string): { text: string; count: number } {
    if (text.length * 3 < MIN_MASKED_LENGTH) return { text, count: 0 };
    const bytes = Buffer.from(text);
    if (this.#findMatches(bytes).length === 0) return { text, count: 0 };
    const masker = new Masker(this.#getMatcher, true);
    const masked = masker.end(bytes);
    return { text: masker.count === 0 ? text : masked.toString(), count: masker.count };
  }

  createStream({ formats = true }: StreamOptions = {}): MaskStream {
    return new Masker(this.#getMatcher, formats);
  }

  /** Whether `text` contains a stored or derived value in any encoding. Well-known formats do not count. */
  containsSecret(text: string): boolean {
    return this.#findMatches(Buffer.from(text)).some(({ tag }) => typeof tag !== "function");
  }

  #findMatches(bytes: Buffer): Match<Tag>[] {
    return this.#matcher.search(bytes).concat(searchHexDumps(this.#matcher, bytes, 0));
  }

  #createMatcher(storedValues: Iterable<Secret>): Matcher<Tag> {
    const storedTexts = new Set([...storedValues].map((value) => value.reveal()));
    const stored = [...storedTexts].flatMap((value) => listPatterns<Tag>(value, "stored"));
    const derived = Object.values(this.#derivedTags)
      .flatMap((tags) => [...tags])
      .flatMap(([value, tag]) => listPatterns(value, tag));
    return new Matcher<Tag>({ secrets: [...stored, ...derived], markers: FORMATS });
  }
}
