import { Matcher } from "./matcher.ts";

const LABEL = "[redacted]";
/** For values of 8 to 10 bytes, which cannot hold `LABEL` and an asterisk. */
const SHORT_LABEL = "[rdctd]";
const ASTERISK = 0x2a;
/** Longer than a mask with every byte escaped, plus the context that identifies a wrapped line. */
const OVERLAP_BYTES = 1024;

/** `emphasis` is also how Markdown ends a bare label in italics or bold, as in `**[redacted]**`. */
type PatternKind = "mask" | "emphasis";

let matcher: Matcher<PatternKind> | undefined;

/** Returns the label that starts a mask of `length` bytes. It is shorter than `length`, so that an asterisk follows. */
export function getMaskLabel(length: number): Buffer {
  return Buffer.from([LABEL, SHORT_LABEL].find((label) => label.length < length) ?? "");
}

/** Whether `data` contains a label with its padding: plain, escaped, in UTF-16, in hex or in base64. */
export function containsMask(data: Buffer | string): boolean {
  return searchMasks(Buffer.from(data), 0);
}

/** `containsMask` for a stream. The result does not depend on the chunk boundaries. */
export class MaskDetector {
  found = false;
  #tail: Buffer = Buffer.alloc(0);

  push(chunk: Buffer): void {
    if (this.found) return;
    const bytes = this.#tail.length === 0 ? chunk : Buffer.concat([this.#tail, chunk]);
    // The first byte of a full tail is context only: a match that starts there was evaluated in an earlier call.
    this.found = searchMasks(bytes, this.#tail.length === OVERLAP_BYTES ? 1 : 0);
    this.#tail = Buffer.from(bytes.subarray(-OVERLAP_BYTES));
  }
}

function searchMasks(bytes: Buffer, fromIndex: number): boolean {
  matcher ??= createMatcher();
  return matcher
    .search(bytes)
    .some(({ start, tag }) => start >= fromIndex && (tag === "mask" || bytes[start - 1] !== ASTERISK));
}

function createMatcher(): Matcher<PatternKind> {
  const patterns = [LABEL, SHORT_LABEL].flatMap((label) => {
    const mask = `${label}*`;
    // Without its last zero, little-endian UTF-16 also matches big-endian text.
    const spellings = [Buffer.from(mask), Buffer.from(mask, "utf16le").subarray(0, -1)];
    const hex = Buffer.from(mask).toString("hex");
    const shellEscaped = mask.replace(/\W/g, "\\$&");
    const texts = [`${mask}**`, shellEscaped, [...mask].join("\0"), hex, hex.toUpperCase()];
    return [
      { text: mask, tag: "emphasis" as const },
      ...[...texts, ...spellings.flatMap(listBase64Forms)].map((text) => ({ text, tag: "mask" as const })),
    ];
  });
  return new Matcher<PatternKind>({ markers: patterns });
}

/**
 * Returns the base64 of `bytes` at each alignment. The last character also encodes bits of the next byte, and each of its
 * values is listed: without that character, a bare label followed by a quote would match too.
 */
function listBase64Forms(bytes: Buffer): string[] {
  const forms = new Set<string>();
  for (const shift of [0, 1, 2]) {
    const [start, end] = [Math.ceil((shift * 4) / 3), Math.ceil(((shift + bytes.length) * 4) / 3)];
    for (let nextByte = 0; nextByte < 256; nextByte += 16) {
      const shifted = Buffer.concat([Buffer.alloc(shift), bytes, Buffer.of(nextByte)]);
      forms.add(shifted.toString("base64").slice(start, end)).add(shifted.toString("base64url").slice(start, end));
    }
  }
  return [...forms];
}
