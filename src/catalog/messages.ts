import type { Scope } from "../channel-api/types.ts";
import { SealpostError } from "../errors/errors.ts";
import { escapeInvisible } from "../system/text.ts";

const MAX_LISTED_ITEMS = 30;

export const OPERATIONS_ONLY = "is usable through its operations only";

/** Joins the first `MAX_LISTED_ITEMS` of `items` for a message, and counts the rest. */
export function formatList(items: string[]): string {
  const list = escapeInvisible(items.slice(0, MAX_LISTED_ITEMS).join(", "));
  return items.length > MAX_LISTED_ITEMS ? `${list} and ${items.length - MAX_LISTED_ITEMS} more` : list;
}

/** Joins `items` as "a, b and c". */
export function formatConjunction(items: string[]): string {
  return new Intl.ListFormat("en-GB").format(items);
}

/** Returns the predicate that follows a connection's name in a refusal, or "" if there are no rules. */
export function formatScope({ allow, ask, deny }: Scope): string {
  const clauses = [];
  if (allow.length > 0) clauses.push(`allows ${formatList(allow)}`);
  if (ask.length > 0) clauses.push(`asks for ${formatList(ask)}`);
  if (deny && clauses.length > 0) clauses.push(`denies ${formatList(deny)}`);
  return clauses.join(" and ");
}

/** Returns the refusal of a call that matches the `deny` rule `rule` of the connection `name`. */
export function createDenyRuleError(name: string, rule: string): SealpostError {
  return new SealpostError(
    "out_of_scope",
    `The call is out of scope. ${name} denies ${escapeInvisible(rule)}.`,
    "Do not retry or reword it. Tell your user what you needed and why.",
  );
}

/** Returns one line of a grant prompt for each rule, ending in `suffix`. */
export function formatRuleLines({ allow, ask, deny = [] }: Scope, suffix = ""): string[] {
  return [
    ...allow.map((rule) => `allow ${rule}${suffix}`),
    ...ask.map((rule) => `ask   ${rule}${suffix}`),
    ...deny.map((rule) => `deny  ${rule}${suffix}`),
  ];
}

/** Returns " Did you mean x?" if one of `candidates` is within a small edit distance of `input`, and otherwise "". */
export function suggestSpelling(input: string, candidates: Iterable<string>): string {
  let closest = { candidate: "", distance: input.length > 4 ? 3 : 2 };
  for (const candidate of candidates) {
    const distance = getEditDistance(normalizeSpelling(input), normalizeSpelling(candidate));
    if (distance < closest.distance) closest = { candidate, distance };
  }
  return closest.candidate === "" ? "" : ` Did you mean ${closest.candidate}?`;
}

function normalizeSpelling(text: string): string {
  return text
    .slice(0, 80)
    .toLowerCase()
    .replace(/[\s_-]/g, "");
}

/** The Levenshtein distance. */
function getEditDistance(a: string, b: string): number {
  let previousRow = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const substitutionCost = (previousRow[j] ?? 0) + (a[i] === b[j] ? 0 : 1);
      row.push(Math.min(substitutionCost, (previousRow[j + 1] ?? 0) + 1, (row[j] ?? 0) + 1));
    }
    previousRow = row;
  }
  return previousRow[b.length] ?? 0;
}
