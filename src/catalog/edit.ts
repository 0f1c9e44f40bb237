import { type Document, isMap, isNode, isScalar, isSeq, type Node, stringify, visit, YAMLMap } from "yaml";
import type { SuggestedRule } from "../channel-api/suggestion.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import { escapeInvisible } from "../system/text.ts";
import { readDocument } from "./document.ts";

const SECTIONS = ["connections", "operations", "profiles"] as const;

type Additions = Partial<Record<(typeof SECTIONS)[number], Record<string, unknown>>>;

export type RuleAddition = Pick<SuggestedRule, "path" | "list" | "rule" | "currentRules">;

/** Returns `text` with `additions` appended and its comments retained. The caller must validate the result. */
export function addEntries(text: string, additions: Additions): string {
  const document = readDocument(text, "failsafe");
  const added = readDocument(stringify(additions, { aliasDuplicateObjects: false, lineWidth: 0 }), "failsafe");
  const root = convertToMap(document.contents, "The catalog");
  document.contents = root;
  const listKeys = (section: unknown): string[] =>
    isMap(section) ? section.items.map((pair) => String(pair.key)) : [];
  const definedNames = new Set(SECTIONS.flatMap((section) => listKeys(root.get(section))));

  for (const section of SECTIONS) {
    const entries = added.get(section);
    if (!isMap(entries) || entries.items.length === 0) continue;
    for (const name of listKeys(entries)) {
      if (definedNames.has(name)) {
        const hint = "Choose another name, or edit the entry and use sp apply.";
        throw createInvalidRequestError(`The catalog already has ${escapeInvisible(name)}.`, hint);
      }
      definedNames.add(name);
    }
    const map = convertToMap(root.get(section, true), section);
    map.items = map.items.concat(entries.items);
    root.set(section, map);
  }
  return formatDocument(document, text);
}

/**
 * Returns `text` with `rule` appended to a list of the connection entry `name`, and its comments retained. Throws if
 * the list is in a mapping that a YAML anchor shares, because the rule would then apply elsewhere too.
 */
export function addRule(text: string, name: string, { path, list, rule, currentRules }: RuleAddition): string {
  const document = readDocument(text, "failsafe");
  const aliasedAnchors = new Set<string | undefined>();
  visit(document, { Alias: (_key, { source }) => void aliasedAnchors.add(source) });
  const isShared = (node: unknown): boolean => isNode(node) && "anchor" in node && aliasedAnchors.has(node.anchor);
  const createSharedError = (): Error =>
    createInvalidRequestError(`${name} shares its definition through a YAML anchor.`, "Use `sp config edit`.");

  let parent: unknown = document.contents;
  for (const key of ["connections", name, ...path]) {
    if (key === 0 && isMap(parent)) continue;
    parent = isMap(parent) || isSeq(parent) ? parent.get(key, true) : undefined;
    if (isShared(parent)) throw createSharedError();
  }
  const rules: unknown = isMap(parent) ? parent.get(list, true) : undefined;
  if (!isMap(parent) || isShared(rules)) throw createSharedError();
  if (isSeq(rules)) {
    rules.add(createNode(rule));
  } else {
    // The key is absent, empty or an alias. A list of its own replaces the inherited one.
    const ownRules = createNode([...currentRules, rule]);
    if (isNode(rules)) ownRules.commentBefore = joinComments(rules);
    parent.set(document.createNode(list), ownRules);
  }
  return formatDocument(document, text);
}

/** Returns `value` as a node. Unlike one from a `failsafe` document, it quotes a string such as "true" or "null". */
function createNode(value: string | string[]): Node {
  return readDocument(stringify(value, { lineWidth: 0 }), "failsafe").contents as Node;
}

/** Serializes `document` with the line endings of `originalText`. */
function formatDocument(document: Document, originalText: string): string {
  const result = document.toString({ lineWidth: 0, flowCollectionPadding: false });
  return originalText.includes("\r\n") ? result.replace(/\r?\n/g, "\r\n") : result;
}

function joinComments({ commentBefore, comment }: Node): string | undefined {
  return [commentBefore, comment].filter(Boolean).join("\n") || undefined;
}

/** Converts an absent or empty `node` to a block mapping with the same comments. Throws for any other non-mapping. */
function convertToMap(node: unknown, description: string): YAMLMap {
  if (isMap(node)) {
    if (node.items.length === 0) node.flow = false;
    return node;
  }
  const map = new YAMLMap();
  if (node === undefined || node === null) return map;
  if (!isScalar(node) || !/^(|~|null)$/i.test(String(node.value))) {
    throw createInvalidRequestError(`${description} is not a mapping.`, "Correct the file and use sp apply.");
  }
  map.commentBefore = joinComments(node);
  return map;
}
