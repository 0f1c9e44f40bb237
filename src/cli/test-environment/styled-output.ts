import { styleText } from "node:util";
import { escapeInvisible } from "../../system/text.ts";

export type Style = Parameters<typeof styleText>[0];

const MAX_COLUMNS = 110;

export function getColumnCount(): number {
  return Math.min(process.stdout.columns || MAX_COLUMNS, MAX_COLUMNS);
}

/** Writes `parts` as one line, with control characters escaped, and styled if the terminal supports colour. */
export function printStyled(...parts: (string | [Style, string])[]): void {
  const coloured = process.stdout.isTTY && process.stdout.hasColors();
  const segments = parts.map((part) => {
    if (typeof part === "string") return escapeInvisible(part);
    return coloured ? styleText(part[0], escapeInvisible(part[1])) : escapeInvisible(part[1]);
  });
  process.stdout.write(`${segments.join("").trimEnd()}\n`);
}
