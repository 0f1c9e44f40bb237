import {
  DEFAULT_APPROVAL_TIMEOUT_S,
  DEFAULT_ELEVATION_TIMEOUT_S,
  getApprovalLimits,
  MAX_ELEVATION_TIMEOUT_S,
} from "../catalog/approval-limits.ts";
import type { Catalog, Plan } from "../catalog/types.ts";
import type { AuthorizableCall } from "./authorization.ts";
import { hasElevationFields } from "./elevation.ts";

/** Returns the seconds for which `call` may wait to start. The agent's `expiresInS` never exceeds a configured timeout. */
export function getRequestTimeoutS(catalog: Catalog, call: AuthorizableCall, plan: Plan | undefined): number {
  if (!plan) return getDefaultTimeoutS(call);
  const { approvalTimeoutS } = getApprovalLimits(catalog, plan);
  if (call.kind !== "operation" || !call.expiresInS) return approvalTimeoutS;
  if (plan.approval !== "elevation") return Math.min(call.expiresInS, approvalTimeoutS);
  return Math.min(call.expiresInS, catalog.operations.get(plan.name)?.approvalTimeoutS ?? MAX_ELEVATION_TIMEOUT_S);
}

/** Depends on `call` alone, so an agent that has no grant may learn it. */
export function getDefaultTimeoutS(call: AuthorizableCall): number {
  if (call.kind !== "operation") return DEFAULT_APPROVAL_TIMEOUT_S;
  return call.expiresInS ?? (hasElevationFields(call) ? DEFAULT_ELEVATION_TIMEOUT_S : DEFAULT_APPROVAL_TIMEOUT_S);
}
