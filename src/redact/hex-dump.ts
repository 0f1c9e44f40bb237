import { createByteSet } from "./escapes.ts";
import type { Match, Matcher } from "./matcher.ts";

const HEX_DIGITS = createByteSet(/[0-9a-f]/i);
const SEPARATORS = createByteSet(/[ :-]/);
const SPACE = 0x20;
const DUMP_BYTES = createByteSet(/[0-9a-f :-]/i);
/** The dump of the shortest masked value has 19 characters, so it contains a whole sample of 4 bytes. */
const SAMPLE_STRIDE = 16;
/** Covers the previous line, whose bytes may continue on a line that is too short to be sampled. */
const LOOKBEHIND_BYTES = 256;

const PAIR = "[0-9a-f]{2}";
const WORD = "[0-9a-f]{4}";
/** `hexdump -C` puts two spaces after the eighth byte. */
const PAIRS = `${PAIR}(?: ${PAIR}){7}  ${PAIR}(?: ${PAIR}){0,7}|${PAIR}(?:[ :-]${PAIR}){0,4095}`;
const WORDS = `${WORD}(?: ${WORD}){0,255}(?: ${PAIR})?`;
const OFFSET = String.raw`[ \t]{0,16}(?:0x)?[0-9a-f]{4,16}(?::| -)[ \t]{1,4}|[0-9a-f]{6,16} {1,4}`;
/** A line with an offset column and an optional text column; or pairs that start a line; or 8 or more pairs. */
const DUMP_SEGMENT = new RegExp(
  String.raw`^(?:${OFFSET})(${WORDS}|${PAIRS})\b[^\r\n]{0,80}|^[ \t]{0,16}(${PAIRS})\b|\b(${PAIR}(?:[ :-]${PAIR}){7,4095})\b`,
  "dgim",
);
const DUMP_RUN = new RegExp(`(?:${PAIR}[ :-]){7}${PAIR}|(?:${WORD} ){3}${WORD}`, "i");

/** The bytes that a dump encodes, with the source range of each. */
interface DecodedDump {
  values: number[];
  starts: number[];
  ends: number[];
}

export function isHexDumpLine(line: string): boolean {
  return DUMP_RUN.test(line);
}

/**
 * Finds patterns in the output of `xxd`, `od` and `hexdump`, and in hex bytes with separators. It decodes all of
 * `bytes` if a dump occurs near or after `fromIndex`. A match extends over the text column of its last line.
 */
export function searchHexDumps<Tag>(matcher: Matcher<Tag>, bytes: Buffer, fromIndex: number): Match<Tag>[] {
  if (!containsHexDump(bytes, Math.max(0, fromIndex - LOOKBEHIND_BYTES))) return [];
  const segments = [...bytes.toString("latin1").matchAll(DUMP_SEGMENT)];
  // `xxd` prints 16-bit words in big-endian order, and `hexdump` and `od -x` in little-endian order.
  return [false, true].flatMap((isLittleEndian) => {
    const { values, starts, ends } = decodeSegments(segments, isLittleEndian);
    const matches = matcher.search(Buffer.from(values));
    return matches.map(({ start, end, tag }) => ({
      start: starts[start] as number,
      end: ends[end - 1] as number,
      tag,
    }));
  });
}

function containsHexDump(bytes: Buffer, fromIndex: number): boolean {
  // Read once, since a bundle turns constants into variables.
  const table = DUMP_BYTES;
  const stride = SAMPLE_STRIDE | 0;
  for (let index = fromIndex, end = bytes.length - 3; index < end; index += stride) {
    const firstPair = (table[bytes[index] as number] as number) & (table[bytes[index + 1] as number] as number);
    const secondPair = (table[bytes[index + 2] as number] as number) & (table[bytes[index + 3] as number] as number);
    if ((firstPair & secondPair) === 0) continue;
    // A run of 19 characters extends at least 7 bytes beyond one side of the sample.
    const isLongRun =
      (index >= 7 && table[bytes[index - 7] as number]) || (index + 7 < end && table[bytes[index + 10] as number]);
    if (isLongRun && isInsideHexDump(bytes, index)) return true;
  }
  return false;
}

function isInsideHexDump(bytes: Buffer, sampleIndex: number): boolean {
  const end = Math.min(bytes.length, sampleIndex + 5);
  for (let index = Math.max(0, sampleIndex - 1); index < end; index++) {
    const byte = bytes[index] as number;
    if (!SEPARATORS[byte]) continue;
    // These comparisons reject a timestamp or a UUID before its groups are counted.
    const mayBePairs = bytes[index + 9] === byte || bytes[index - 9] === byte;
    const mayBeWords = byte === SPACE && (bytes[index + 5] === SPACE || bytes[index - 5] === SPACE);
    if (mayBePairs && countGroups(bytes, index, 2) >= 8) return true;
    if (mayBeWords && countGroups(bytes, index, 4) >= 4) return true;
  }
  return false;
}

/** Counts the consecutive groups of `digitCount` hex digits on both sides of the separator at `separatorIndex`. */
function countGroups(bytes: Buffer, separatorIndex: number, digitCount: number): number {
  let groupCount = 0;
  for (let step = -1; step <= 1; step += 2) {
    let index = separatorIndex;
    while (groupCount < 8 && bytes[index] === bytes[separatorIndex]) {
      const groupEnd = index + step * (digitCount + 1);
      do index += step;
      while (index !== groupEnd && HEX_DIGITS[bytes[index] ?? 0]);
      if (index !== groupEnd) break;
      groupCount++;
    }
  }
  return groupCount;
}

function decodeSegments(segments: RegExpExecArray[], isLittleEndian: boolean): DecodedDump {
  const dump: DecodedDump = { values: [], starts: [], ends: [] };
  for (const segment of segments) {
    const groupIndex = segment.findIndex((group, index) => index > 0 && group !== undefined);
    const [hexStart] = (segment.indices as RegExpIndicesArray)[groupIndex] as [number, number];
    const lineEnd = groupIndex === 1 ? segment.index + segment[0].length : 0;
    for (const { 0: digits, index } of (segment[groupIndex] as string).matchAll(/\w+/g)) {
      const value = Number.parseInt(digits, 16);
      const values = digits.length === 2 ? [value] : [value >>> 8, value & 0xff];
      for (const byte of isLittleEndian ? values.reverse() : values) {
        dump.values.push(byte);
        dump.starts.push(hexStart + index);
        dump.ends.push(Math.max(lineEnd, hexStart + index + digits.length));
      }
    }
  }
  return dump;
}
