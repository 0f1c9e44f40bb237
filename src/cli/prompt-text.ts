import { buildPromptRows, getPromptTitle, type Row } from "../protocol/prompt-rows.ts";
import { formatSectionLines, type Section } from "../protocol/sections.ts";
import type { ApprovalPrompt } from "../protocol/views.ts";

const LABEL_COLUMNS = 13;

/** Returns all of `prompt`, wrapped to `columns`. Only its own labels start a line, so agent text cannot forge one. */
export function formatPromptLines(prompt: ApprovalPrompt, columns: number): string[] {
  const title = `${getPromptTitle(prompt)}  ${prompt.id}${prompt.session ? `, session ${prompt.session}` : ""}`;
  return [...wrapLine(title, columns), ...formatRowLines(buildPromptRows(prompt, Date.now()), columns)];
}

/** Returns `rows` as a label column and a content column, wrapped to `columns`. */
export function formatRowLines(rows: Row[], columns: number): string[] {
  return rows.flatMap(({ label, lines, section }) =>
    lines
      .flatMap((line) => wrapLine(line, columns - LABEL_COLUMNS))
      .concat(section ? wrapSection(section, columns - LABEL_COLUMNS) : [])
      .map((part, index) => (index === 0 ? label : "").padEnd(LABEL_COLUMNS) + part),
  );
}

/** Starts each line of `section` with a marker, which a wrapped continuation lacks, so that the two are distinct. */
function wrapSection(section: Section, columns: number): string[] {
  const marker = section.kind === "list" ? "- " : "| ";
  return formatSectionLines(section).flatMap((line) =>
    wrapLine(line, columns - marker.length).map((part, index) => (index === 0 ? marker : "  ") + part),
  );
}

export function formatPrompt(prompt: ApprovalPrompt): string {
  return formatPromptLines(prompt, process.stdout.columns || Number.POSITIVE_INFINITY).join("\n");
}

/** Breaks after a space where one is near. Characters that may be wide count as two, so no line ever overflows. */
export function wrapLine(line: string, columns: number): string[] {
  const parts: string[] = [];
  let [part, width] = ["", 0];
  for (const character of line) {
    const characterWidth = character < "\u1100" ? 1 : 2;
    if (width + characterWidth > Math.max(columns, 10)) {
      const word = part.match(/ ([!-~]{1,20})$/)?.[1] ?? "";
      const wrappedWord = character === " " || word.length > columns / 2 ? "" : word;
      parts.push(part.slice(0, part.length - wrappedWord.length));
      [part, width] = [wrappedWord, wrappedWord.length];
    }
    part += character;
    width += characterWidth;
  }
  return [...parts, part];
}
