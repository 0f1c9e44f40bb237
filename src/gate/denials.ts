// What a denial of an action blocks. The keys are stored in `Session.denials`, and survive a restart.
import { getFleetName } from "../catalog/names.ts";
import { listPlansToApprove } from "../catalog/plan-fleet.ts";
import type { Plan } from "../catalog/types.ts";
import { hashValue } from "../crypto/digest.ts";

/** This many denials under one rule block the rule. */
const DENIALS_PER_RULE = 3;
const MAX_LABEL_LENGTH = 200;

export interface Denial {
  note?: string;
  /** What is blocked, for the operator. Absent if the key says it. */
  label?: string;
  /** The denied request, and the keys of the rules that admitted it. */
  origin?: { requestId: string; ruleKeys: string[] };
}

export function listPlanRules({ rule, overlappingRules = [] }: Plan): string[] {
  return [rule, ...overlappingRules];
}

/** Returns the first denial that blocks `plan`: that of its operation, its action or one of its rules. */
export function findPlanDenial(plan: Plan, findDenial: (key: string) => Denial | undefined): Denial | undefined {
  const keys = plan.summary === undefined ? [...listActionKeys(plan), ...listRuleKeys(plan)] : [plan.name];
  return keys.values().map(findDenial).find(Boolean);
}

/** Returns the entries that a denial of `plan` adds to a session's `existingDenials`. They cover all hosts of a fleet. */
export function createPlanDenials(
  plan: Plan,
  requestId: string,
  note: string | undefined,
  existingDenials: ReadonlyMap<string, Denial>,
): [key: string, denial: Denial][] {
  if (plan.summary !== undefined) return [[plan.name, { note }]];
  const ruleKeys = listRuleKeys(plan);
  const label = `${getFleetName(plan.name)}: ${plan.channel.getDenialTarget(plan.action).label}`;
  const denial = { note, label: label.slice(0, MAX_LABEL_LENGTH), origin: { requestId, ruleKeys } };
  const origins = [...existingDenials.values(), denial].flatMap(({ origin }) => origin ?? []);
  const countDenials = (ruleKey: string): number =>
    new Set(origins.flatMap((origin) => (origin.ruleKeys.includes(ruleKey) ? origin.requestId : []))).size;
  return [
    // The request's own key keeps it in the count, even if an earlier denial already has all of its action keys.
    ...[`#${requestId}`, ...listActionKeys(plan)].map((key): [string, Denial] => [key, denial]),
    ...ruleKeys.filter((key) => countDenials(key) >= DENIALS_PER_RULE).map((key): [string, Denial] => [key, { note }]),
  ];
}

export function listDenialLabels(denials: ReadonlyMap<string, Denial>): string[] {
  return [...new Set(denials.entries().map(([key, { label }]) => label ?? key))];
}

function listRuleKeys(plan: Plan): string[] {
  return listPlanRules(plan).map((rule) => `${getFleetName(plan.name)}: ${rule}`);
}

/** Hashed, because a path or a command can be long. No name or rule key starts with `#`. */
function listActionKeys(plan: Plan): string[] {
  // The hosts of a fleet can ask for different commands of one pipeline.
  const keys = [plan, ...listPlansToApprove(plan)].flatMap(
    ({ channel, action }) => channel.getDenialTarget(action).keys,
  );
  return [...new Set(keys)].map((key) => `#${hashValue([getFleetName(plan.name), key])}`);
}
