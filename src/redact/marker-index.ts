import type { IndexKey, KeyListener } from "./secret-index.ts";

/** Hashes a trigram. Its low byte is zero, so the fourth byte of a word does not affect the product. */
const TRIGRAM_FACTOR = 0x3779b100;

/** Finds public keys of at least 4 bytes, such as token prefixes. Its timing reveals them, so it must hold no secret. */
export class MarkerIndex<Key extends IndexKey> {
  /** Each key is listed under two consecutive trigrams, because only every second trigram of the input is sampled. */
  readonly #entries = new Map<number, { key: Key; trigramIndex: number }[]>();
  readonly #filter = new Uint8Array(2 ** 16);

  add(key: Key): void {
    // A trigram with punctuation or a capital is rarer in ordinary text.
    const firstIndex = Math.min(Math.max(0, key.text.search(/(?<=.)[^a-z]/) - 2), key.text.length - 4);
    for (const trigramIndex of [firstIndex, firstIndex + 1]) {
      const trigram = Buffer.from(key.text, "latin1").readUIntLE(trigramIndex, 3);
      this.#entries.set(trigram, [...(this.#entries.get(trigram) ?? []), { key, trigramIndex }]);
      this.#filter[Math.imul(trigram, TRIGRAM_FACTOR) >>> 16] = 1;
    }
  }

  search(bytes: Buffer, view: DataView, onMatch: KeyListener<Key>): void {
    if (this.#entries.size === 0) return;
    for (let index = 0; ; index += 2) {
      index = findCandidate(view, index, this.#filter);
      if (index + 3 > bytes.length) return;
      const trigram = view.getUint16(index, true) | (view.getUint8(index + 2) << 16);
      for (const { key, trigramIndex } of this.#entries.get(trigram) ?? []) {
        if (hasText(bytes, index - trigramIndex, key.text)) onMatch(key, index - trigramIndex);
      }
    }
  }
}

/** The hot loop. Returns the first sampled index from `firstIndex` that passes `filter` or is in the last 3 bytes. */
function findCandidate(view: DataView, firstIndex: number, filter: Uint8Array): number {
  const byteLength = view.byteLength | 0;
  // Read once, since a bundle turns constants into variables.
  const factor = TRIGRAM_FACTOR | 0;
  let index = firstIndex | 0;
  for (const lastIndex = (byteLength - 10) | 0; index <= lastIndex; index = (index + 8) | 0) {
    const first = filter[Math.imul(view.getInt32(index, true), factor) >>> 16] as number;
    const second = filter[Math.imul(view.getInt32(index + 2, true), factor) >>> 16] as number;
    const third = filter[Math.imul(view.getInt32(index + 4, true), factor) >>> 16] as number;
    if (first | second | third | (filter[Math.imul(view.getInt32(index + 6, true), factor) >>> 16] as number)) break;
  }
  while (index + 4 <= byteLength && !filter[Math.imul(view.getInt32(index, true), factor) >>> 16]) index += 2;
  return index;
}

function hasText(bytes: Buffer, start: number, text: string): boolean {
  if (start < 0 || start + text.length > bytes.length) return false;
  for (let index = 0; index < text.length; index++) if (bytes[start + index] !== text.charCodeAt(index)) return false;
  return true;
}
