import { ENTITY_CODE_POINTS, MAX_ENTITY_NAME_LENGTH } from "./entities.ts";

/** Returned in place of an index or a value if the input ends inside an escape. */
export const INCOMPLETE = -2;
export const NONE = -1;

/** Base64 and hex are wrapped at 60 columns or more. A break after a shorter run ends a line. */
export const MIN_WRAPPED_RUN = 56;
const MAX_INDENT = 64;
const MAX_COLOUR_BYTES = 64;
/** JSON inside JSON inside JSON. */
const MAX_BACKSLASHES = 8;

export const BACKSLASH = 0x5c;
export const LF = 0x0a;
export const CR = 0x0d;
export const ESCAPE = 0x1b;
export const EQUALS = 0x3d;
const LEFT_BRACKET = 0x5b;
const PERCENT = 0x25;
const AMPERSAND = 0x26;
export const SPACE = 0x20;
const HASH = 0x23;
const SEMICOLON = 0x3b;
const LETTER_U = 0x75;
const LETTER_X = 0x78;

/** Returns a table that has 1 for each byte that `pattern` matches. */
export function createByteSet(pattern: RegExp): Uint8Array {
  return Uint8Array.from({ length: 256 }, (_, byte) => Number(pattern.test(String.fromCharCode(byte))));
}

/** The bytes at which an escape or a gap can begin. */
export const OPENERS = createByteSet(/[%\\&=\r\n]/).with(ESCAPE, 1);
const ENCODED = createByteSet(/[\w+/\\%-]/);
const ALPHANUMERIC = createByteSet(/[A-Za-z0-9]/);
const COLOUR_PARAMETERS = createByteSet(/[\d;:]/);
const COLOUR_TERMINATORS = createByteSet(/[mK]/);
/** One more than the value of a hex digit, and 0 for any other byte. */
const DIGITS = Int8Array.from({ length: 256 }, (_, byte) => Number.parseInt(String.fromCharCode(byte), 16) + 1);

const LETTERS: Record<string, string> = { b: "\b", E: "\x1b", f: "\f", n: "\n", r: "\r", t: "\t" };
/** A space, and ASCII punctuation other than the backslash. A shell quotes any of them with a backslash. */
const PUNCTUATION = createByteSet(/[ -/:-@[\]-`{-~]/);
/** Maps the character after a backslash to the byte that it encodes, or to 0. */
const LETTER_BYTES = PUNCTUATION.map((isPunctuation, byte) =>
  isPunctuation ? byte : (LETTERS[String.fromCharCode(byte)]?.charCodeAt(0) ?? 0),
);
/** Three lengths of a run of backslashes, and the escape that ends it. */
const MAX_DECODINGS = 4;

/** The possible decodings of one escape, shortest first. An instance is reused, so that decoding does not allocate. */
export class EscapeDecodings {
  /** The value of each decoding: up to 4 bytes, packed in little-endian order. */
  readonly values = new Int32Array(MAX_DECODINGS);
  /** The end index of each decoding, or `INCOMPLETE`. */
  readonly ends = new Int32Array(MAX_DECODINGS);
  #count = 0;

  /** Decodes the escape at `start`, and returns the number of decodings. */
  read(bytes: Buffer, start: number): number {
    this.#count = 0;
    const opener = bytes[start];
    if (opener === BACKSLASH) this.#readBackslash(bytes, start);
    else if (opener === PERCENT) this.#readPercent(bytes, start);
    else if (opener === AMPERSAND) this.#readEntity(bytes, start + 1);
    else if (opener === EQUALS) this.#addByte(readDigits(bytes, start + 1, 2), start + 3);
    return this.#count;
  }

  #readPercent(bytes: Buffer, start: number): void {
    const byte = readDigits(bytes, start + 1, 2);
    this.#addByte(byte, start + 3);
    if (byte === PERCENT) this.#addByte(readDigits(bytes, start + 3, 2), start + 5);
  }

  #readBackslash(bytes: Buffer, start: number): void {
    const end = skipBackslashes(bytes, start);
    for (let run = 2; start + run <= end; run *= 2) this.#add(BACKSLASH, start + run);
    const letter = end < bytes.length ? (bytes[end] as number) : INCOMPLETE;
    if (letter === INCOMPLETE) this.#add(0, INCOMPLETE);
    else if (LETTER_BYTES[letter]) this.#add(LETTER_BYTES[letter] as number, end + 1);
    else if (letter === LETTER_X) this.#addByte(readDigits(bytes, end + 1, 2), end + 3);
    else if (letter === LETTER_U) this.#readUnicode(bytes, end + 1);
    else this.#addByte(readDigits(bytes, end, 3, 8), end + 3);
  }

  #readUnicode(bytes: Buffer, start: number): void {
    const codeUnit = readDigits(bytes, start, 4);
    if (codeUnit < 0xd800 || codeUnit > 0xdbff) {
      this.#addCodePoint(codeUnit, start + 4);
      return;
    }
    const letter = skipBackslashes(bytes, start + 4);
    const lowSurrogate = readDigits(bytes, letter + 1, 4);
    const codePoint =
      lowSurrogate < 0 ? lowSurrogate : (String.fromCharCode(codeUnit, lowSurrogate).codePointAt(0) as number);
    if (letter === bytes.length || bytes[letter] === LETTER_U) this.#addCodePoint(codePoint, letter + 5);
  }

  /** `start` is the index after the ampersand. */
  #readEntity(bytes: Buffer, start: number): void {
    if (start < bytes.length && bytes[start] === HASH) {
      this.#readNumber(bytes, start + 1);
      return;
    }
    let end = start;
    while (end < bytes.length && end < start + MAX_ENTITY_NAME_LENGTH && ALPHANUMERIC[bytes[end] as number]) end++;
    if (end === bytes.length) this.#add(0, INCOMPLETE);
    else if (bytes[end] === SEMICOLON) {
      this.#addCodePoint(ENTITY_CODE_POINTS.get(bytes.toString("latin1", start, end)) ?? NONE, end + 1);
    }
  }

  /** Reads up to six decimal digits, or an `x` and five hex digits, and then a semicolon. */
  #readNumber(bytes: Buffer, start: number): void {
    const base = start < bytes.length && ((bytes[start] as number) | 0x20) === LETTER_X ? 16 : 10;
    const first = base === 16 ? start + 1 : start;
    let codePoint = 0;
    let end = first;
    for (; end < bytes.length && end < start + 6; end++) {
      const digit = (DIGITS[bytes[end] as number] as number) - 1;
      if (digit < 0 || digit >= base) break;
      codePoint = codePoint * base + digit;
    }
    if (end === bytes.length) this.#add(0, INCOMPLETE);
    else if (end > first && bytes[end] === SEMICOLON) this.#addCodePoint(codePoint, end + 1);
  }

  /** Adds the UTF-8 encoding of `codePoint`. */
  #addCodePoint(codePoint: number, end: number): void {
    if (codePoint < 0x80) {
      this.#addByte(codePoint, end);
      return;
    }
    const continuationCount = codePoint < 0x800 ? 1 : codePoint < 0x10000 ? 2 : 3;
    let value = 0;
    for (let index = 0; index < continuationCount; index++)
      value = (value | 0x80 | ((codePoint >> (6 * index)) & 0x3f)) << 8;
    this.#add(value | ((0xff80 >> continuationCount) & 0xff) | (codePoint >> (6 * continuationCount)), end);
  }

  #addByte(byte: number, end: number): void {
    if (byte !== NONE && byte <= 0xff) this.#add(byte, byte === INCOMPLETE ? INCOMPLETE : end);
  }

  #add(value: number, end: number): void {
    this.values[this.#count] = value;
    this.ends[this.#count++] = end;
  }
}

const GAP_DECODINGS = new EscapeDecodings();

/**
 * Returns the end of the gap that starts at `index`, or `NONE` or `INCOMPLETE`. A gap is a sequence that can interrupt a
 * value: terminal colour codes, a quoted-printable soft break, or a line break that wraps encoded text.
 */
export function findGapEnd(bytes: Buffer, index: number): number {
  if (bytes[index] === EQUALS) return skipLineBreak(bytes, index + 1);
  const colourEnd = skipColourCodes(bytes, index);
  if (colourEnd !== NONE || !endsInEncodedRun(bytes, index)) return colourEnd;
  const breakEnd = skipLineBreak(bytes, index);
  return breakEnd < 0 ? breakEnd : skipIndent(bytes, breakEnd);
}

/** Whether the `MIN_WRAPPED_RUN` bytes before `end` could all be base64 or hex. */
export function endsInEncodedRun(bytes: Buffer, end: number): boolean {
  if (end < MIN_WRAPPED_RUN) return false;
  for (let index = end - 1; index >= end - MIN_WRAPPED_RUN; index--) {
    if (!ENCODED[bytes[index] as number]) return false;
  }
  return true;
}

export function skipLineBreak(bytes: Buffer, index: number): number {
  const afterReturn = skipByte(bytes, index, CR);
  return afterReturn === INCOMPLETE ? INCOMPLETE : skipByte(bytes, afterReturn === NONE ? index : afterReturn, LF);
}

/** Skips consecutive SGR and erase-line sequences, whose escape byte may itself be escaped. */
export function skipColourCodes(bytes: Buffer, start: number): number {
  let end = NONE;
  for (let index = start; index < start + MAX_COLOUR_BYTES; end = index) {
    index = skipByte(bytes, index, ESCAPE);
    if (index === INCOMPLETE || index === bytes.length) return INCOMPLETE;
    if (index === NONE || bytes[index++] !== LEFT_BRACKET) break;
    while (index < start + MAX_COLOUR_BYTES && COLOUR_PARAMETERS[bytes[index] as number]) index++;
    if (index === bytes.length) return INCOMPLETE;
    if (!COLOUR_TERMINATORS[bytes[index++] as number]) break;
  }
  return end;
}

function skipIndent(bytes: Buffer, start: number): number {
  let end = start;
  while (bytes[end] === SPACE && end < start + MAX_INDENT) end++;
  return end;
}

function skipByte(bytes: Buffer, start: number, byte: number): number {
  if (start === bytes.length) return INCOMPLETE;
  if (bytes[start] === byte) return start + 1;
  const count = GAP_DECODINGS.read(bytes, start);
  for (let index = 0; index < count; index++) {
    if (GAP_DECODINGS.ends[index] === INCOMPLETE || GAP_DECODINGS.values[index] === byte)
      return GAP_DECODINGS.ends[index] as number;
  }
  return NONE;
}

function skipBackslashes(bytes: Buffer, start: number): number {
  const limit = Math.min(bytes.length, start + MAX_BACKSLASHES);
  let end = start;
  while (end < limit && bytes[end] === BACKSLASH) end++;
  return end;
}

function readDigits(bytes: Buffer, start: number, digitCount: number, base = 16): number {
  let value = 0;
  for (let index = start; index < start + digitCount; index++) {
    if (index >= bytes.length) return INCOMPLETE;
    const digit = (DIGITS[bytes[index] as number] as number) - 1;
    if (digit < 0 || digit >= base) return NONE;
    value = value * base + digit;
  }
  return value;
}
