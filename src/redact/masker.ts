import { BACKSLASH, CR, createByteSet, LF } from "./escapes.ts";
import type { Format, Span } from "./formats.ts";
import { searchHexDumps } from "./hex-dump.ts";
import { getMaskLabel } from "./masks.ts";
import type { Match, Matcher } from "./matcher.ts";
import { getReleaseIndex } from "./release.ts";
import { TAIL_BYTES, Window } from "./window.ts";

/**
 * Masks a stream. The length of each returned buffer depends on the input and on the sequence of calls, and never on
 * a secret. If the input is cut off, call neither `flush` nor `end`: the buffered bytes may be the start of a secret.
 */
export interface MaskStream {
  /** Returns all input except the buffered tail. `chunk` is not modified, but may be returned. */
  push(chunk: Buffer): Buffer;
  /** Returns the buffered tail of an idle stream. If later input completes a secret, its remainder is masked. */
  flush(): Buffer;
  /** Returns the buffered tail of a complete stream, followed by `lastChunk`. */
  end(lastChunk?: Buffer): Buffer;
  /** The number of masks so far. It increases no later than the call that returns the first masked byte. */
  readonly count: number;
  /** The number of bytes that were pushed and not yet returned. */
  readonly bufferedBytes: number;
}

/** A pattern belongs to a well-known format, to a stored value, or to one derived value. */
export type Tag = Format | "stored" | symbol;

/** A range of stream offsets to mask. `label` yields the rest of its label, once part of it was released. */
interface Mask extends Span {
  label?: Iterator<number, undefined>;
}

const ASTERISK = 0x2a;
const ESCAPE_LETTERS = createByteSet(/["\\/bfnrt]/);
const EMPTY: Buffer = Buffer.alloc(0);

/** Searching records masks and releasing applies them. No state depends on a partial match of a secret. */
export class Masker implements MaskStream {
  count = 0;
  readonly #getMatcher: () => Matcher<Tag>;
  readonly #masksFormats: boolean;
  readonly #window = new Window();
  /** Sorted and disjoint. */
  #masks: Mask[] = [];
  /** The stream offset of the first byte that has not been returned. */
  #releasedOffset = 0;
  /** Format markers that end at or before this stream offset have been evaluated. A value after it is incomplete. */
  #formatCheckedOffset = 0;
  /** The stream offset at which the last value that matched a format ends. */
  #formatEndOffset = 0;

  constructor(getMatcher: () => Matcher<Tag>, masksFormats: boolean) {
    this.#getMatcher = getMatcher;
    this.#masksFormats = masksFormats;
  }

  get bufferedBytes(): number {
    return this.#window.offset + this.#window.bytes.length - this.#releasedOffset;
  }

  push(chunk: Buffer): Buffer {
    const window = this.#window;
    window.append(chunk);
    const resumeIndex = this.#search(chunk.length, false);
    const output = this.#release(getReleaseIndex(window.bytes, chunk.length));
    window.advance(resumeIndex, Math.max(TAIL_BYTES, this.bufferedBytes));
    if (this.#masks.length > 0) this.#masks = this.#masks.filter(({ end }) => end > window.offset);
    return output;
  }

  flush(): Buffer {
    return this.#release(this.#window.bytes.length);
  }

  end(chunk = EMPTY): Buffer {
    if (chunk.length > 0) this.#window.append(chunk);
    if (this.bufferedBytes === 0) return EMPTY;
    if (this.#window.searchIndex < this.#window.bytes.length) this.#search(chunk.length, true);
    return this.flush();
  }

  /** Records a mask for each complete match, and returns the index from which the next search must resume. */
  #search(chunkLength: number, isLast: boolean): number {
    const { bytes, searchIndex, offset } = this.#window;
    const matcher = this.#getMatcher();
    const matches = matcher.search(bytes, searchIndex, this.#masksFormats);
    const incompleteIndex = this.#masksFormats ? this.#matchFormats(matches, isLast) : bytes.length;
    this.#formatCheckedOffset = offset + incompleteIndex;
    const dumpMatches = chunkLength > 0 ? searchHexDumps(matcher, bytes, bytes.length - chunkLength) : [];
    for (const match of matches.concat(dumpMatches)) if (typeof match.tag !== "function") this.#addMask(match);
    return incompleteIndex;
  }

  /** Returns the index of the first marker whose value needs more input, or else the window's length. */
  #matchFormats(matches: Match<Tag>[], isLast: boolean): number {
    const { bytes, offset } = this.#window;
    for (const match of matches) {
      if (typeof match.tag !== "function") continue;
      if (offset + match.end <= this.#formatCheckedOffset || offset + match.start < this.#formatEndOffset) continue;
      const span = match.tag(bytes, match, isLast);
      if (span === "more") return match.start;
      if (!span) continue;
      this.#formatEndOffset = offset + span.end;
      this.#addMask(span);
    }
    return bytes.length;
  }

  /** Adds a range of window indexes, merged with each mask that it overlaps. */
  #addMask({ start, end }: Span): void {
    const { bytes, offset } = this.#window;
    const masks = this.#masks;
    const mask: Mask = { start: offset + start + Number(isEscapeLetter(bytes, start)), end: offset + end };
    let endIndex = masks.length;
    if (mask.start < (masks.at(-1)?.end ?? 0)) endIndex = findFirstMaskFrom(masks, mask.end);
    let startIndex = endIndex;
    for (; startIndex > 0 && (masks[startIndex - 1] as Mask).end > mask.start; startIndex--) {
      const overlapping = masks[startIndex - 1] as Mask;
      mask.start = Math.min(mask.start, overlapping.start);
      mask.end = Math.max(mask.end, overlapping.end);
      mask.label ??= overlapping.label;
    }
    masks.splice(startIndex, endIndex - startIndex, mask);
  }

  /** Returns the masked bytes up to `releaseIndex`, or up to an incomplete value that may match a format. */
  #release(releaseIndex: number): Buffer {
    const { bytes, offset } = this.#window;
    const start = this.#releasedOffset;
    const end = Math.min(offset + releaseIndex, this.#formatCheckedOffset);
    if (end <= start) return EMPTY;
    this.#releasedOffset = end;
    const input = bytes.subarray(start - offset, end - offset);
    const masks = this.#masks.filter((mask) => mask.start < end && mask.end > start);
    // A short slice is copied, so that a consumer that retains it does not retain the whole window.
    if (masks.length === 0 && input.length * 2 >= bytes.length) return input;
    const output = Buffer.from(input);
    for (const mask of masks) this.#applyMask(mask, output, start);
    return output;
  }

  /** Overwrites the part of `mask` that lies in `output`, whose first byte has the stream offset `outputOffset`. */
  #applyMask(mask: Mask, output: Buffer, outputOffset: number): void {
    const start = Math.max(mask.start, outputOffset);
    if (mask.label === undefined) {
      const { bytes, offset } = this.#window;
      const length = bytes.subarray(start - offset, mask.end - offset).filter(isReplaceable).length;
      mask.label = getMaskLabel(length).values();
      this.count++;
    }
    const endIndex = Math.min(output.length, mask.end - outputOffset);
    for (let index = start - outputOffset; index < endIndex; index++) {
      if (isReplaceable(output[index] as number)) output[index] = mask.label.next().value ?? ASTERISK;
    }
  }
}

/** Returns the index of the first mask that starts at or after `offset`. */
function findFirstMaskFrom(masks: Mask[], offset: number): number {
  let low = 0;
  let high = masks.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((masks[middle] as Mask).start < offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Line breaks and zero bytes are preserved, so that line numbers and UTF-16 stay valid. */
function isReplaceable(byte: number): boolean {
  return byte !== 0 && byte !== LF && byte !== CR;
}

/** Whether the byte at `index` is the letter of an escape such as `\n`. Masking it would break a JSON string. */
function isEscapeLetter(bytes: Buffer, index: number): boolean {
  let backslashes = 0;
  while (backslashes < 8 && bytes[index - backslashes - 1] === BACKSLASH) backslashes++;
  return backslashes % 2 === 1 && ESCAPE_LETTERS[bytes[index] as number] === 1;
}
