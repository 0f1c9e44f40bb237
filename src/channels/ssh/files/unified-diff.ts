import { diff } from "node:util";

const CONTEXT_LINE_COUNT = 3;
/** `util.diff` needs memory quadratic in this count. A longer changed region is shown as replaced whole. */
const MAX_COMPARED_LINE_COUNT = 2000;
const PREFIXES = { 1: "-", 0: " ", [-1]: "+" };

/** 1 marks a removed line, and -1 an added one. */
type Edit = [operation: -1 | 0 | 1, line: string];

/** Returns the hunks of a unified diff from `before` to `after`, or "" if they are equal. */
export function createUnifiedDiff(before: string, after: string): string {
  const edits = listEdits(splitLines(before), splitLines(after));
  const hunks: { oldStart: number; newStart: number; edits: Edit[] }[] = [];
  let [oldLine, newLine, isInHunk] = [1, 1, false];
  for (const [index, edit] of edits.entries()) {
    const nearbyEdits = edits.slice(Math.max(0, index - CONTEXT_LINE_COUNT), index + CONTEXT_LINE_COUNT + 1);
    const isShown = nearbyEdits.some(([operation]) => operation !== 0);
    if (isShown && !isInHunk) hunks.push({ oldStart: oldLine, newStart: newLine, edits: [] });
    if (isShown) hunks.at(-1)?.edits.push(edit);
    isInHunk = isShown;
    if (edit[0] >= 0) oldLine++;
    if (edit[0] <= 0) newLine++;
  }
  const lines = hunks.flatMap(({ oldStart, newStart, edits }) => {
    const formatRange = (start: number, excludedOperation: number): string => {
      const lineCount = edits.filter(([operation]) => operation !== excludedOperation).length;
      return `${lineCount === 0 ? start - 1 : start},${lineCount}`;
    };
    return [`@@ -${formatRange(oldStart, -1)} +${formatRange(newStart, 1)} @@`, ...edits.map(formatEdit)];
  });
  return lines.join("\n");
}

function listEdits(before: string[], after: string[]): Edit[] {
  const maxCommonCount = Math.min(before.length, after.length);
  let [prefixCount, suffixCount] = [0, 0];
  while (prefixCount < maxCommonCount && before[prefixCount] === after[prefixCount]) prefixCount++;
  while (prefixCount + suffixCount < maxCommonCount && before.at(-1 - suffixCount) === after.at(-1 - suffixCount))
    suffixCount++;
  const removed = before.slice(prefixCount, before.length - suffixCount);
  const added = after.slice(prefixCount, after.length - suffixCount);
  const toEdits = (operation: Edit[0], lines: string[]): Edit[] => lines.map((line) => [operation, line]);
  const isComparable = removed.length + added.length <= MAX_COMPARED_LINE_COUNT && removed[0] && added[0];
  return [
    ...toEdits(0, before.slice(0, prefixCount)),
    ...(isComparable ? diff(removed, added) : [...toEdits(1, removed), ...toEdits(-1, added)]),
    ...toEdits(0, before.slice(before.length - suffixCount)),
  ];
}

/** Each line retains its terminator. */
function splitLines(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

function formatEdit([operation, line]: Edit): string {
  return PREFIXES[operation] + (line.endsWith("\n") ? line.slice(0, -1) : `${line}\n\\ No newline at end of file`);
}
