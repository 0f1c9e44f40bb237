import { splitFleetPattern } from "../catalog/member-pattern.ts";
import { getFleetName } from "../catalog/names.ts";
import { planCall, planProxiedCall } from "../catalog/plan.ts";
import { hasMemberPattern } from "../catalog/plan-fleet.ts";
import type { Catalog, Plan } from "../catalog/types.ts";
import { SealpostError } from "../errors/errors.ts";
import type { Body, Elevation } from "../protocol/action.ts";
import type { ActionCall } from "../protocol/call.ts";
import type { Call } from "../protocol/messages.ts";
import { getHostPort, matchesPassRule, parsePassRule } from "../system/hosts.ts";
import { applyDelegation } from "./delegation.ts";
import { type Denial, findPlanDenial } from "./denials.ts";
import { hasElevationFields, parseElevation } from "./elevation.ts";
import { rejectMaskInCall, rejectMaskInPlan } from "./mask-guard.ts";
import { createLockedError } from "./unlocked-vault.ts";
import { getWindowTerms, type WindowTerms } from "./window-terms.ts";

export type AuthorizableCall = Exclude<Call, { kind: "wait" | "cancel" }>;

/** All that `authorizeCall` knows of a caller. Profiles are expanded. */
export interface AuthorizationContext {
  /** Unidentified or revoked. */
  isBlocked: boolean;
  /** The names in the frontend's `--with`. */
  frontendNames?: ReadonlySet<string>;
  /** The names that `callers:` gives this uid. The operator is never prompted for such a caller. */
  callerNames?: ReadonlySet<string>;
  /** The `--pass` hosts of each sandbox that the caller is in. */
  passLists?: string[][];
  /** The name of the connection whose local server process makes the call. */
  delegator?: string;
  grants: { has(name: string): boolean };
  findDenial(key: string): Denial | undefined;
}

/** The call may run once the operator has granted `missingGrants` and, if `needsApproval`, approved `plan`. */
export interface AuthorizationDecision {
  missingGrants: string[];
  needsApproval: boolean;
  /** Absent for `describe`, and for a call that will be refused once its name is granted. */
  plan?: Plan;
  elevation?: Elevation;
  /** Set if `needsApproval`. */
  windowTerms?: WindowTerms;
}

/** Decides what `call` still requires, for every frontend and channel. Has no side effects. Throws a refusal. */
export function authorizeCall(
  catalog: Catalog | undefined,
  context: AuthorizationContext,
  call: AuthorizableCall,
  body?: Body,
): AuthorizationDecision {
  if (!catalog) throw createLockedError();
  if (context.isBlocked) throw createRevokedError();
  if (call.kind === "describe" && (call.toolSchemas || call.preview))
    return { missingGrants: [], needsApproval: false };
  const missingGrants = listMissingNames(context, getCallName(call));
  if (call.kind === "describe") return { missingGrants, needsApproval: false };

  // Before the grant, a refusal must not depend on the catalog: it would show which names exist and what they allow.
  if (missingGrants.length > 0 && call.kind === "operation" && hasElevationFields(call)) parseElevation(call);
  if (missingGrants.length > 0) rejectMaskInCall(call, body);
  let plan: Plan;
  let elevation: Elevation | undefined;
  let windowTerms: WindowTerms | undefined;
  try {
    plan = applyDelegation(catalog, context.delegator, getCachedPlan(catalog, context, call, body));
    if (plan.anonymousOrigin) assertPassed(context, new URL(plan.anonymousOrigin));
    if (call.kind === "operation" && plan.approval === "elevation") elevation = parseElevation(call);
    if (plan.approval !== "session") windowTerms = getWindowTerms(catalog, plan);
  } catch (error) {
    if (missingGrants.length === 0) throw error;
    return { missingGrants, needsApproval: false };
  }

  if (missingGrants.length === 0) rejectMaskInPlan(plan, body);
  const needsApproval = plan.approval !== "session";
  if (needsApproval) assertMayPrompt(context, plan);
  return { missingGrants, needsApproval, plan, elevation, windowTerms };
}

/** Returns the name that `call` must be granted. For a host pattern, that is the fleet. */
export function getCallName(call: AuthorizableCall): string | undefined {
  if (call.kind === "describe") return undefined;
  if (call.kind === "operation") return call.operation;
  return call.connection && (splitFleetPattern(call.connection)?.fleet ?? call.connection);
}

/** Returns the frontend's names, except those that a denial blocks. */
export function listUsableNames(context: AuthorizationContext): string[] | undefined {
  return context.frontendNames && [...context.frontendNames].filter((name) => !findNameDenial(context, name));
}

/** Returns whether `names` includes `name` or its fleet. */
export function includesName(names: { has(name: string): boolean }, name: string): boolean {
  return names.has(name) || names.has(getFleetName(name));
}

export function createDeniedError({ note }: Denial): SealpostError {
  const hint = "Do not retry or reword it. Tell your user what you needed and why.";
  return new SealpostError("denied", note || "The operator denied this.", hint);
}

export function createRevokedError(): SealpostError {
  const hint = "Do not retry. Stop, and tell your user.";
  return new SealpostError("revoked", "This process has been revoked, or cannot be identified.", hint);
}

/** Returns the names that the operator must still grant. An undefined `name` means all of the frontend's names. */
function listMissingNames(context: AuthorizationContext, name: string | undefined): string[] {
  const { frontendNames, callerNames, grants } = context;
  if (name !== undefined && frontendNames && !includesName(frontendNames, name)) {
    throw createNotGrantedError(`${name} is not among the names that this frontend was started with.`);
  }
  if (name !== undefined && includesName(callerNames ?? grants, name)) return [];
  const requiredNames = name === undefined || (frontendNames && !callerNames) ? [...(frontendNames ?? [])] : [name];
  const missing = requiredNames.filter((requiredName) => !includesName(callerNames ?? grants, requiredName));
  if (callerNames && missing.length > 0)
    throw createNotGrantedError(`This user has no grant for ${missing.join(", ")}.`);
  const denials = (name === undefined ? requiredNames : [name]).map((requiredName) =>
    findNameDenial(context, requiredName),
  );
  if (denials[0] && denials.every(Boolean)) throw createDeniedError(denials[0]);
  return missing.filter((requiredName) => !findNameDenial(context, requiredName));
}

/** A denial blocks `name` only for a session that has no grant for it. */
function findNameDenial({ callerNames, grants, findDenial }: AuthorizationContext, name: string): Denial | undefined {
  return includesName(callerNames ?? grants, name) ? undefined : (findDenial(name) ?? findDenial(getFleetName(name)));
}

/** From each open call to its plan or refusal, and the `inputs` that produced it. */
const planCache = new WeakMap<ActionCall, { inputs: unknown[]; plan?: Plan; error?: unknown }>();

/** A waiting request is authorized again after every decision, and planning a large `body` or fleet each time would block the daemon. */
function getCachedPlan(catalog: Catalog, context: AuthorizationContext, call: ActionCall, body?: Body): Plan {
  if (!body && !hasMemberPattern(call)) return createPlan(catalog, context, call);
  const inputs = [catalog, body, getCallName(call) ?? listUsableNames(context)?.join()];
  let cached = planCache.get(call);
  if (!cached?.inputs.every((input, index) => input === inputs[index])) {
    try {
      cached = { inputs, plan: createPlan(catalog, context, call, body) };
    } catch (error) {
      cached = { inputs, error };
    }
    planCache.set(call, cached);
  }
  if (cached.plan) return cached.plan;
  throw cached.error;
}

function createPlan(catalog: Catalog, context: AuthorizationContext, call: ActionCall, body?: Body): Plan {
  if (call.kind === "operation" || call.connection !== undefined) return planCall(catalog, call, body);
  return planProxiedCall(catalog, listUsableNames(context) ?? [], call, body);
}

/** An anonymous call can send data to any account on `url`, so every enclosing sandbox must pass that host. */
function assertPassed({ passLists = [] }: AuthorizationContext, url: URL): void {
  const target = getHostPort(url);
  if (passLists.every((hosts) => hosts.some((host) => matchesPassRule(parsePassRule(host), target)))) return;
  throw new SealpostError(
    "out_of_scope",
    `Only an anonymous rule admits this call, and the sandbox does not pass ${url.host}.`,
    `Do not retry. Ask your user to add --pass ${url.host} to sp run.`,
  );
}

function assertMayPrompt(context: AuthorizationContext, plan: Plan): void {
  if (context.callerNames)
    throw createDeniedError({ note: "This needs a person's approval, and no person decides for this user." });
  const denial = findPlanDenial(plan, context.findDenial);
  if (denial) throw createDeniedError(denial);
}

function createNotGrantedError(message: string): SealpostError {
  return new SealpostError(
    "not_granted",
    message,
    "Do not retry. `describe` lists what you may use; ask your user for more.",
  );
}
