import {
  diffFields,
  diffLists,
  diffRules,
  type GetOverlap,
  getSettings,
  subtractList,
} from "../../catalog/diff-fields.ts";
import { includesPattern, overlapsPattern } from "../../catalog/pattern.ts";
import type { CatalogDiff } from "../../channel-api/types.ts";
import { diffFileRules } from "./files/config.ts";
import { compileSshRule, FALLBACK_RULE } from "./rules.ts";
import type { SshConnection } from "./types.ts";

const SEPARATELY_REPORTED_KEYS = ["files", "filters"];

export function diffConfig(before: SshConnection | undefined, after: SshConnection, diff: CatalogDiff): void {
  diffFields(
    after.name,
    before && getSettings(before, SEPARATELY_REPORTED_KEYS),
    getSettings(after, SEPARATELY_REPORTED_KEYS),
    diff.widens,
  );
  diffRules(after.name, before, after, getRuleOverlap, diff);
  diffFilters(before, after, diff);
  diffFileRules(before, after, diff);
}

function diffFilters(before: SshConnection | undefined, after: SshConnection, diff: CatalogDiff): void {
  const { name, filters = [] } = after;
  diffLists(name, "allows pipes into", before?.filters ?? [], filters, diff);
  // `ask` takes precedence over `filters`, so removing an ask rule widens any filter that overlaps it.
  for (const askRule of subtractList(before?.ask ?? [], after.ask)) {
    const filter = filters.find((candidate) => getRuleOverlap(candidate, askRule) !== "none");
    if (filter)
      diff.widens.push(`${name} no longer asks for ${askRule}, which the filter ${filter} allows in a pipeline.`);
  }
}

function getRuleOverlap(allowRule: string, askRule: string): ReturnType<GetOverlap> {
  if (askRule === FALLBACK_RULE) return allowRule === FALLBACK_RULE ? "all" : "none";
  const [allow, ask] = [compileSshRule(allowRule), compileSshRule(askRule)];
  if (includesPattern(allow, ask)) return "all";
  return overlapsPattern(allow, ask) ? "some" : "none";
}
