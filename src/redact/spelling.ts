import { EscapeDecodings, findGapEnd, OPENERS } from "./escapes.ts";

const DECODINGS = new EscapeDecodings();

/**
 * Returns the end of the longest spelling of `text` that starts at `start` in `bytes`, or -1. A spelling may escape
 * any byte and contain gaps. Its timing depends on partial matches, so call it only for a verified candidate.
 */
export function findSpellingEnd(bytes: Buffer, start: number, text: string): number {
  if (bytes[start] !== text.charCodeAt(0) && !OPENERS[bytes[start] as number]) return -1;
  // `%41` may stand for `A` or for itself, so each decoding is a branch.
  const branches = [{ index: start, textIndex: 0 }];
  // Branches can converge, and following each of them would take exponential time.
  const visitedStates = new Set<number>();
  let longestEnd = -1;
  for (const branch of branches) {
    let { index, textIndex } = branch;
    for (; textIndex < text.length && index < bytes.length; index++, textIndex++) {
      if (OPENERS[bytes[index] as number]) {
        const state = index * text.length + textIndex;
        if (visitedStates.has(state)) break;
        visitedStates.add(state);
        const gapEnd = textIndex > 0 ? findGapEnd(bytes, index) : -1;
        if (gapEnd >= 0) branches.push({ index: gapEnd, textIndex });
        for (let decoding = DECODINGS.read(bytes, index) - 1; decoding >= 0; decoding--) {
          const end = DECODINGS.ends[decoding] as number;
          const nextTextIndex = skipPackedBytes(text, textIndex, DECODINGS.values[decoding] as number);
          if (end >= 0 && nextTextIndex >= 0) branches.push({ index: end, textIndex: nextTextIndex });
        }
      }
      if (bytes[index] !== text.charCodeAt(textIndex)) break;
    }
    if (textIndex === text.length) longestEnd = Math.max(longestEnd, index);
  }
  return longestEnd;
}

/** Returns the index after the bytes of `packed`, lowest first, if `text` has them at `index`, or else -1. */
function skipPackedBytes(text: string, index: number, packed: number): number {
  if (text.charCodeAt(index) !== (packed & 0xff)) return -1;
  return packed >>> 8 === 0 ? index + 1 : skipPackedBytes(text, index + 1, packed >>> 8);
}
