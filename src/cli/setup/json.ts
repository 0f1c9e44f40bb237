// The package's default build loads its parts in a way that a bundler cannot follow.
import * as jsonc from "jsonc-parser/lib/esm/main.js";
import { SealpostError } from "../../errors/errors.ts";
import { type ConfigFormat, createSyntaxError, detectLineEnding, type EntryFields } from "./format.ts";

const OPTIONS = { allowTrailingComma: true, allowEmptyContent: true };
/** Space and comments up to a comma. */
const COMMA_AHEAD = /^(?:\s|\/\/[^\r\n]*[\r\n]|\/\*(?:[^*]|\*(?!\/))*\*\/)*,/;

/** JSON with comments. The library's own `modify` would move and drop the comments next to an edit. */
export const jsonFormat: ConfigFormat = { parse, set, remove };

function parse(text: string): unknown {
  const errors: jsonc.ParseError[] = [];
  let value: unknown;
  try {
    value = jsonc.parse(text, errors, OPTIONS);
  } catch {
    throw new SealpostError("too_large", "The JSON is nested too deeply to read.", "Check that it is the right file.");
  }
  if (errors[0]) throw createSyntaxError("JSON", text.slice(0, errors[0].offset).split("\n").length);
  return value === undefined ? {} : value;
}

function set(text: string, table: string, name: string, fields: EntryFields): string {
  const eol = detectLineEnding(text);
  let edited = findNode(text, []) ? text : `${text}${text.trim() === "" ? "" : eol}{}${eol}`;
  if (!findNode(edited, [table])) return insertProperty(edited, [], table, { [name]: fields });
  if (!findNode(edited, [table, name])) return insertProperty(edited, [table], name, fields);
  for (const [key, value] of Object.entries(fields)) {
    const node = findNode(edited, [table, name, key]);
    if (!node) edited = insertProperty(edited, [table, name], key, value);
    else edited = spliceText(edited, node.offset, getEndOffset(node), renderValue(edited, value, 3));
  }
  return edited;
}

function remove(text: string, ...path: string[]): string {
  const property = findNode(text, path)?.parent;
  if (!property) return text;
  const siblings = property.parent?.children ?? [];
  const previous = siblings[siblings.indexOf(property) - 1];
  const commaAfter = COMMA_AHEAD.exec(text.slice(getEndOffset(property)))?.[0];
  const after = text.slice(getEndOffset(property)).replace(COMMA_AHEAD, (gap) => gap.slice(0, -1));

  let before = text.slice(0, property.offset);
  if (/^[ \t]*[\r\n]/.test(after)) before = before.trimEnd();
  if (!commaAfter && previous) {
    const gap = before.slice(getEndOffset(previous)).replace(COMMA_AHEAD, (upToComma) => upToComma.slice(0, -1));
    before = before.slice(0, getEndOffset(previous)) + gap;
  }
  return before + after;
}

/** Adds the first property of an object, where no comma has to go between a value and its comment. */
function insertProperty(text: string, path: string[], key: string, value: unknown): string {
  const parent = findNode(text, path);
  if (parent?.type !== "object") return text;
  const contentOffset = parent.offset + 1;
  const restOfLine = /^[ \t]*(?:\/\/[^\r\n]*)?(?=[\r\n])/.exec(text.slice(contentOffset))?.[0];
  const offset = contentOffset + (restOfLine?.length ?? 0);
  const depth = path.length + 1;
  const hasOthers = Boolean(parent.children?.length);
  const property = `${formatLineBreak(text, depth)}${JSON.stringify(key)}: ${renderValue(text, value, depth)}${hasOthers ? "," : ""}`;
  const closing = restOfLine === undefined ? formatLineBreak(text, hasOthers ? depth : depth - 1) : "";
  return spliceText(text, offset, offset, property + closing);
}

function renderValue(text: string, value: unknown, depth: number): string {
  return JSON.stringify(value, undefined, detectIndentation(text)).replaceAll("\n", formatLineBreak(text, depth));
}

function formatLineBreak(text: string, depth: number): string {
  return detectLineEnding(text) + detectIndentation(text).repeat(depth);
}

function detectIndentation(text: string): string {
  return /^[ \t]+(?=")/m.exec(text)?.[0] ?? "  ";
}

function findNode(text: string, path: string[]): jsonc.Node | undefined {
  const root = jsonc.parseTree(text, [], OPTIONS);
  return root && jsonc.findNodeAtLocation(root, path);
}

function getEndOffset(node: jsonc.Node): number {
  return node.offset + node.length;
}

function spliceText(text: string, from: number, to: number, replacement: string): string {
  return text.slice(0, from) + replacement + text.slice(to);
}
