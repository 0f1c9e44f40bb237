import { escapeInvisible } from "../system/text.ts";
import { formatJsonLines } from "./json-lines.ts";

/**
 * How a prompt shows text. `json` is indented and foldable, and is shown as `text` unless it is a valid object or
 * array. `diff` is a unified diff.
 */
export type TextFormat = "text" | "json" | "diff";

/**
 * A labelled part of an approval prompt. `label` is a constant of the channel, of at most 12 characters. The content
 * may come from an agent, and needs no escaping. For `json`, pass the source text that is sent, not a parsed copy.
 */
export type Section =
  { label: string; kind: TextFormat; text: string } | { label: string; kind: "list"; items: string[] };

/** The characters of one section that a prompt contains. An overview has every prompt, and must fit in one frame. */
export const MAX_SECTION_LENGTH = 64 * 1024;

/** Returns `section`, or its first `MAX_SECTION_LENGTH` characters followed by a section that says so. */
export function truncateSection(section: Section): Section[] {
  const length = section.kind === "list" ? section.items.join("\n").length : section.text.length;
  if (length <= MAX_SECTION_LENGTH) return [section];
  const notice: Section = {
    label: "Truncated",
    kind: "list",
    items: [`${section.label} has ${length} characters. ONLY ITS START IS SHOWN.`],
  };
  if (section.kind !== "list") return [{ ...section, text: section.text.slice(0, MAX_SECTION_LENGTH) }, notice];
  let offset = 0;
  const items = section.items.flatMap((item) => {
    const capacity = MAX_SECTION_LENGTH - offset;
    offset += item.length + 1;
    return capacity > 0 ? [item.slice(0, capacity)] : [];
  });
  return [{ ...section, items }, notice];
}

/** Returns the content of `section` as plain lines, with invisible characters escaped. */
export function formatSectionLines(section: Section): string[] {
  if (section.kind === "list") return section.items.map(escapeInvisible);
  const jsonLines = section.kind === "json" ? formatJsonLines(section.text) : undefined;
  const lines = jsonLines?.map(
    ({ depth, key, value, isDuplicateKey }) =>
      `${"  ".repeat(depth)}${isDuplicateKey ? "(DUPLICATE KEY) " : ""}${key === undefined ? "" : `${key}: `}${value}`,
  );
  return (lines ?? section.text.split("\n")).map(escapeInvisible);
}
