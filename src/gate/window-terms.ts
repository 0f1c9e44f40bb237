import { getApprovalLimits } from "../catalog/approval-limits.ts";
import { formatConjunction, formatList } from "../catalog/messages.ts";
import { listPlansToApprove } from "../catalog/plan-fleet.ts";
import type { Catalog, Plan } from "../catalog/types.ts";
import type { WindowPolicy, WindowScope } from "../channel-api/approval.ts";
import { SealpostError } from "../errors/errors.ts";
import { listPlanRules } from "./denials.ts";

/** The channel's `WindowPolicy` for one plan, limited by the catalog. */
export interface WindowTerms extends WindowPolicy {
  scopes: (WindowScope & { admits: string })[];
  maxDurationS: number;
}

/** Throws `out_of_scope` if `plan` is a stream, which is always a window, and the catalog permits none. */
export function getWindowTerms(catalog: Catalog, plan: Plan): WindowTerms {
  const { maxApprovalWindowS: maxDurationS } = getApprovalLimits(catalog, plan);
  if (plan.fleet && !permitsFleetWindow(plan)) return { scopes: [], maxDurationS };
  const policy = plan.channel.getWindowPolicy(plan);
  if (maxDurationS > 0) {
    const scopes = policy.scopes.map((scope) => ({ ...scope, admits: describeScope(plan, scope) }));
    return { ...policy, scopes, maxDurationS };
  }
  if (policy.unseenInput?.kind !== "stream") return { scopes: [], maxDurationS };
  throw new SealpostError(
    "out_of_scope",
    `The call carries input that its approver cannot see, and ${plan.name} permits no approval window.`,
    "Do not retry. Ask your user to change maxApprovalWindow.",
  );
}

/** A call that also matches another `ask` rule is outside the window. */
export function serializeRules(plan: Plan): string {
  return JSON.stringify(listPlanRules(plan).toSorted());
}

/** A window has one set of rules for all hosts, and cannot keep a batch size: concurrent calls would evade it. */
function permitsFleetWindow(plan: Plan): boolean {
  return !plan.fleet?.batchSize && new Set(listPlansToApprove(plan).map(serializeRules)).size === 1;
}

function describeTargets(plan: Plan): string {
  if (!plan.fleet) return `${plan.action.connection} at ${plan.target}`;
  const members = plan.fleet.members.filter((member) => member.plan.approval !== "session");
  return `these hosts of ${plan.fleet.name} (${formatList(members.map(({ hostName }) => hostName))})`;
}

function describeScope(plan: Plan, { description }: WindowScope): string {
  const rules = listPlanRules(plan).map((rule) => `"${rule}"`);
  const subject =
    plan.summary === undefined
      ? `every call under ${rules.length > 1 ? "all of the rules" : "the rule"} ${formatConjunction(rules)}`
      : `the operation ${plan.name} with any parameters`;
  return `${subject} on ${describeTargets(plan)}${description ? `: ${description}` : ""}`;
}
