import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  type Node,
  parseDocument,
  type Scalar,
  type YAMLMap,
} from "yaml";
import { MAX_VALIDATION_ERRORS, type ValidationError } from "../channel-api/location.ts";
import { createInvalidRequestError, type SealpostError } from "../errors/errors.ts";
import { createRawJson } from "../system/json.ts";
import { escapeInvisible } from "../system/text.ts";

const MAX_CATALOG_LENGTH = 4 * 1024 * 1024;
/** In characters, with every alias expanded. */
const MAX_EXPANDED_LENGTH = 4 * MAX_CATALOG_LENGTH;
const MAX_DEPTH = 64;
/** The cost of a node in addition to its characters, so that the limit also bounds an expansion of empty values. */
const NODE_COST = 16;

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
/** The keys whose items are text, even where YAML reads a boolean. */
const TEXT_COLLECTIONS = new Set(["run", "enum", "query", "headers", "checkHeaders"]);

/** Damage from editors and from pasting, which the YAML parser's errors would not identify. */
const ENCODING_CHECKS: [RegExp, string][] = [
  [/[\0\ufffd]/, "This is not UTF-8 text. Save the file as UTF-8."],
  [/\r(?!\n)/, "A line ends in CR alone. Save the file with LF or CRLF."],
  [/^```/m, "This is a Markdown fence. Remove the line."],
  [/^ *(-|[\w.-]+:?)?\u00a0/m, "This line has a no-break space. Type a plain space in its place."],
];

interface LocatedError {
  offset: number;
  text: string;
}

/** With the `failsafe` schema every scalar stays as it was written. */
export function readDocument(text: string, schema: "core" | "failsafe"): Document {
  if (text.length > MAX_CATALOG_LENGTH) {
    const message = `The catalog is longer than ${MAX_CATALOG_LENGTH} characters.`;
    throw createInvalidRequestError(message, "Check that it is the right file. A fleet shortens many hosts.");
  }
  for (const [pattern, message] of ENCODING_CHECKS) {
    const offset = text.search(pattern);
    if (offset >= 0) throw createInvalidCatalogError(text, [{ offset, text: message }]);
  }
  // The library's own check for repeated keys takes quadratic time.
  const document = parseDocument(text, { schema, prettyErrors: false, uniqueKeys: false, stringKeys: true });
  const [error] = [...document.errors, ...document.warnings];
  if (!error) return document;
  const hint = "Indent with spaces, and quote a value that holds any of * { } [ ] : #.";
  const cause =
    error.code === "MULTIPLE_DOCS" ? "A catalog is one document. Remove this ---." : `${error.message}. ${hint}`;
  throw createInvalidCatalogError(text, [{ offset: error.pos[0], text: `Not valid YAML: ${cause}` }]);
}

/** Returns `document` as plain values, with aliases and `<<` merges resolved within the limits. */
export function toPlainValue(text: string, document: Document): unknown {
  const anchors = new Map<string, { node: Node; value: unknown; cost: number; height: number }>();
  let totalCost = 0;
  let maxDepth = 0;

  function throwError(node: unknown, message: string): never {
    throw createInvalidCatalogError(text, [{ offset: getOffset(node) ?? 0, text: message }]);
  }

  function convertNode(node: unknown, path: string[]): unknown {
    if (!isNode(node)) return null;
    if (path.length > MAX_DEPTH) throwError(node, `Values are nested more than ${MAX_DEPTH} deep. Flatten them.`);
    if (isAlias(node)) {
      const anchor =
        anchors.get(node.source) ?? throwError(node, "No anchor has this name. Quote a value that starts with *.");
      totalCost += anchor.cost;
      maxDepth = Math.max(maxDepth, path.length + anchor.height);
      if (totalCost > MAX_EXPANDED_LENGTH || maxDepth > MAX_DEPTH) {
        throwError(node, "The aliases expand too far. Use fewer of them.");
      }
      return isScalar(anchor.node) ? getScalarValue(anchor.node, path) : anchor.value;
    }
    const before = { totalCost, maxDepth };
    maxDepth = path.length;
    totalCost += NODE_COST + (isScalar(node) ? String(node.value).length : 0);
    let value: unknown;
    if (isScalar(node)) value = getScalarValue(node, path);
    else if (isMap(node)) value = convertMap(node, path);
    else value = node.items.map((item) => convertNode(item, [...path, "-"]));
    if (node.anchor)
      anchors.set(node.anchor, { node, value, cost: totalCost - before.totalCost, height: maxDepth - path.length });
    maxDepth = Math.max(maxDepth, before.maxDepth);
    return value;
  }

  function convertMap(node: YAMLMap, path: string[]): object {
    const entries = new Map<string, unknown>();
    for (const pair of node.items) {
      const key = String(convertNode(pair.key, path));
      if (entries.has(key)) throwError(pair.key, `${key.slice(0, 80)} appears twice. Remove or rename one.`);
      if (key === "__proto__") throwError(pair.key, "__proto__ cannot be a key. Rename it.");
      entries.set(key, convertNode(pair.value, [...path, key]));
    }
    const merged = entries.has("<<") ? [entries.get("<<")].flat() : [];
    if (merged.some((source) => typeof source !== "object"))
      throwError(node, "<< takes a mapping. Give it an alias of one.");
    entries.delete("<<");
    const inherited = merged.reverse().flatMap((source) => Object.entries(source ?? {}));
    return Object.fromEntries([...inherited, ...entries]);
  }

  return convertNode(document.contents, []) ?? {};
}

/**
 * Returns the value of `node` at `path` with its spelling intact, so that `1.10`, `0644` and `True` are sent as written.
 * In a JSON body a number stays a number if JSON permits its spelling, and is otherwise a string.
 */
function getScalarValue({ value, source = "" }: Scalar, path: string[]): unknown {
  if (String(value) === source) return value;
  const isInJson = path[2] === "request" && path[3] === "json";
  if (typeof value === "number") return isInJson && JSON_NUMBER.test(source) ? createRawJson(source) : source;
  return typeof value === "boolean" && !isInJson && TEXT_COLLECTIONS.has(path.at(-2) ?? "") ? source : value;
}

/** Returns an `invalid_request` that lists `errors`, each with its line number in `text`. */
export function createValidationError(
  text: string,
  document: Document,
  errors: ValidationError[],
  layerName?: string,
): SealpostError {
  const distinctErrors = [...new Map(errors.map((error) => [`${error.path.join(".")} ${error.text}`, error])).values()];
  const locatedErrors = distinctErrors.slice(0, MAX_VALIDATION_ERRORS).map(({ path, text: message }) => {
    const dottedPath = path.map((key) => String(key).slice(0, 80)).join(".") || "the file";
    return { offset: findOffset(document, path), text: `${dottedPath}: ${message}` };
  });
  return createInvalidCatalogError(text, locatedErrors, distinctErrors.length - locatedErrors.length, layerName);
}

/** Returns the offset of the deepest key or item on `path` that exists in `document`. */
function findOffset(document: Document, path: PropertyKey[]): number {
  let node: unknown = document.contents;
  let offset = getOffset(node) ?? 0;
  for (const key of path) {
    const pair = isMap(node) ? node.items.find((item) => String(item.key) === key) : undefined;
    node = isSeq(node) ? node.items[Number(key)] : pair?.value;
    offset = getOffset(pair?.key ?? node) ?? offset;
  }
  return offset;
}

function getOffset(node: unknown): number | undefined {
  return isNode(node) ? node.range?.[0] : undefined;
}

function createInvalidCatalogError(
  text: string,
  errors: LocatedError[],
  omittedCount = 0,
  layerName?: string,
): SealpostError {
  const lines = errors
    .toSorted((a, b) => a.offset - b.offset)
    .map((error) => `line ${text.slice(0, error.offset).split("\n").length}: ${escapeInvisible(error.text)}`);
  if (omittedCount > 0) lines.push(`and ${omittedCount} more`);
  return createInvalidRequestError(
    [`The catalog is not valid${layerName ? `, in the layer ${layerName}` : ""}.`, ...lines].join("\n  "),
    "Correct the file and apply it again. docs/catalog.md describes each key.",
  );
}
