/** The character class of each byte. Class 0 holds the separators of prefixes, URLs and host names. */
const CHARACTER_CLASSES = Uint8Array.from({ length: 256 }, (_, byte) =>
  [/[\0\s_.:/@=-]/, /[a-z]/, /[A-Z]/, /\d/, /./s].findIndex((regex) => regex.test(String.fromCharCode(byte))),
);

/**
 * Returns where the least guessable `spanLength` bytes of `source` end, as a fraction of its length. A span scores for
 * each change of character class. The last span wins unless another scores twice as much, because the public part of
 * a token is usually its start, and may look random, as the header of a JWT does.
 */
export function findAnchor(source: Buffer, spanLength: number): number {
  const getScore = (index: number): number => {
    if (index < 1) return 0;
    const current = CHARACTER_CLASSES[source[index] as number];
    // UTF-16 has a zero byte between ASCII characters.
    const previous = CHARACTER_CLASSES[source[index - 1] || (source[index - 2] ?? 0)];
    return current === 0 ? 0 : 1 + 4 * Number(previous !== 0 && previous !== current);
  };
  let score = 0;
  let bestScore = 0;
  let bestEnd = source.length;
  for (let index = 0; index < source.length; index++) {
    score += getScore(index) - getScore(index - spanLength);
    if (score < bestScore) continue;
    bestScore = score;
    bestEnd = index + 1;
  }
  return 2 * score >= bestScore ? 1 : bestEnd / source.length;
}
