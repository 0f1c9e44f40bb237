// The comparisons from which the catalog and the channels compose a diff.
import type { CatalogDiff, Scope } from "../channel-api/types.ts";
import { stringifyCanonical } from "../system/json.ts";

/** How many of the calls that `askRule` matches are also matched by `allowRule`. */
export type GetOverlap = (allowRule: string, askRule: string) => "all" | "some" | "none";

const EMPTY_SCOPE: Scope = { allow: [], ask: [] };
/** The keys that `diffCatalogs` and `diffRules` report. */
const COMMON_KEYS = [
  "name",
  "purpose",
  "digest",
  "channel",
  "allow",
  "ask",
  "deny",
  "maxApprovalWindowS",
  "approvalTimeoutS",
];

export function diffRules(
  subject: string,
  before: Scope | undefined,
  after: Scope,
  getOverlap: GetOverlap,
  diff: CatalogDiff,
): void {
  const { allow: allowBefore, ask: askBefore } = before ?? EMPTY_SCOPE;
  diffLists(subject, "allows", allowBefore, after.allow, diff);
  const addedRules = subtractList(after.ask, askBefore);
  const previouslyAllowed = addedRules.filter((askRule) =>
    allowBefore.some((allowRule) => getOverlap(allowRule, askRule) === "all"),
  );
  appendListSentence(`${subject} now asks a person for`, previouslyAllowed, diff.narrows);
  appendListSentence(`${subject} now asks a person for`, subtractList(addedRules, previouslyAllowed), diff.widens);
  const noLongerAdmitted: string[] = [];
  // `ask` takes precedence over `allow`, so removing an ask rule widens any allow rule that overlaps it.
  for (const askRule of subtractList(askBefore, after.ask)) {
    const allowRule = after.allow.find((candidate) => getOverlap(candidate, askRule) !== "none");
    if (allowRule) {
      diff.widens.push(`${subject} no longer asks for ${askRule}, which ${allowRule} allows with no one asked.`);
    } else {
      noLongerAdmitted.push(askRule);
    }
  }
  appendListSentence(`${subject} no longer admits`, noLongerAdmitted, diff.narrows);
  diffDenyRules(subject, before?.deny, after.deny, diff);
}

/** Reports added `deny` rules as narrowing, and removed ones as widening. */
export function diffDenyRules(
  subject: string,
  before: string[] | undefined,
  after: string[] | undefined,
  diff: CatalogDiff,
): void {
  appendListSentence(`${subject} now denies`, subtractList(after ?? [], before ?? []), diff.narrows);
  appendListSentence(`${subject} no longer denies`, subtractList(before ?? [], after ?? []), diff.widens);
}

/** Reports added items as widening, and removed items as narrowing. */
export function diffLists(subject: string, verb: string, before: string[], after: string[], diff: CatalogDiff): void {
  appendListSentence(`${subject} now ${verb}`, subtractList(after, before), diff.widens);
  appendListSentence(`${subject} no longer ${verb}`, subtractList(before, after), diff.narrows);
}

/** Appends to `sentences` every field that differs, so that a field which is added later is reported too. */
export function diffFields(subject: string, before: object | undefined, after: object, sentences: string[]): void {
  const valuesBefore = new Map(Object.entries(before ?? {}));
  const valuesAfter = new Map(Object.entries(after));
  const changes = [...new Set([...valuesBefore.keys(), ...valuesAfter.keys()])]
    .map((key) => ({ key, from: formatValue(valuesBefore.get(key)), to: formatValue(valuesAfter.get(key)) }))
    .filter(({ from, to }) => from !== to);
  if (before) {
    sentences.push(...changes.map(({ key, from, to }) => `${subject}: ${key} changes from ${from} to ${to}.`));
  } else {
    const settings = changes.map(({ key, to }) => `${key} ${to}`);
    appendListSentence(`${subject} has`, settings, sentences);
  }
}

/** Returns the fields of `entry` for `diffFields`: all but the common keys, `excludedKeys` and false flags. */
export function getSettings(entry: object, excludedKeys: string[] = []): object {
  const isReportedElsewhere = (key: string): boolean => COMMON_KEYS.includes(key) || excludedKeys.includes(key);
  return Object.fromEntries(
    Object.entries(entry).filter(([key, value]) => !isReportedElsewhere(key) && value !== false),
  );
}

export function subtractList(items: string[], excludedItems: string[]): string[] {
  const excluded = new Set(excludedItems);
  return items.filter((item) => !excluded.has(item));
}

function appendListSentence(prefix: string, items: string[], sentences: string[]): void {
  if (items.length > 0) sentences.push(`${prefix} ${items.join(", ")}.`);
}

function formatValue(value: unknown): string {
  if (value === undefined) return "(none)";
  return typeof value === "string" ? value : stringifyCanonical(value);
}
