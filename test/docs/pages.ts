import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");

/** Each page of the manual, by its path from the root. */
export const PAGES = [
  "README.md",
  "SECURITY.md",
  ...readdirSync(join(ROOT, "docs"), { recursive: true })
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];

const FENCED = /^( *)```(\w*)\n([\s\S]*?)^\1```$/gm;

export const readPage = (path) => readFileSync(join(ROOT, path), "utf8");

/** The fenced blocks, without a list's indentation. `offset` is the start of each in `markdown`. */
export function listCodeBlocks(markdown) {
  return [...markdown.matchAll(FENCED)].map(({ 1: indent, 2: language, 3: body, index }) => ({
    offset: index,
    language,
    text: body.replaceAll(new RegExp(`^${indent}`, "gm"), ""),
  }));
}

export const stripCodeBlocks = (markdown) => markdown.replaceAll(FENCED, "");

/** The inline code, outside blocks. */
export function listCodeSpans(markdown) {
  return [...stripCodeBlocks(markdown).matchAll(/`([^`]+)`/g)].map(([, span]) =>
    span.replaceAll("\\|", "|").replaceAll(/\s+/g, " "),
  );
}

/** What a reader types: all of an `sh` block, and the lines after `$` in a transcript. */
export function listTypedCommands({ language, text }) {
  return language === "sh" ? text : (text.match(/(?<=^\$ ).*/gm) ?? []).join("\n");
}
