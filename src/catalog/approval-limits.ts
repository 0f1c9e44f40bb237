// The keys `maxApprovalWindow` and `approvalTimeout` of a connection or an operation.
import * as z from "zod";
import type { ApprovalLimits, CatalogDiff } from "../channel-api/types.ts";
import { formatSeconds, parseDuration } from "../system/duration.ts";
import type { Catalog, Plan } from "./types.ts";

export const DEFAULT_APPROVAL_TIMEOUT_S = 30 * 60;
export const DEFAULT_ELEVATION_TIMEOUT_S = 5 * 60;
export const MAX_ELEVATION_TIMEOUT_S = 15 * 60;
const DEFAULT_MAX_WINDOW_S = 60 * 60;
/** The lifetime of a session. */
const MAX_DURATION_S = 12 * 60 * 60;

const DURATION_HINT = "Write a duration with its unit, such as 90s, 15m or 2h, of at most 12h";

function isValidDuration(text: string): boolean {
  return (parseDuration(text) ?? Number.POSITIVE_INFINITY) <= MAX_DURATION_S;
}

export const approvalLimitsShape = {
  maxApprovalWindow: z
    .string(`${DURATION_HINT}, or none.`)
    .refine((text) => text.trim().toLowerCase() === "none" || isValidDuration(text), `${DURATION_HINT}, or none.`)
    .optional()
    .describe("The longest approval window, such as 15m, or none. Default 1h"),
  approvalTimeout: z
    .string(`${DURATION_HINT}.`)
    .refine(isValidDuration, `${DURATION_HINT}.`)
    .optional()
    .describe("How long a request waits for approval. Default 30m, at most 12h; for an elevation 5m, at most 15m"),
};

/** A key that `input` lacks is absent from the result, so that it does not affect a definition's digest. */
export function buildApprovalLimits(input: { maxApprovalWindow?: string; approvalTimeout?: string }): ApprovalLimits {
  const { maxApprovalWindow, approvalTimeout } = input;
  return {
    ...(maxApprovalWindow && { maxApprovalWindowS: parseDuration(maxApprovalWindow) ?? 0 }),
    ...(approvalTimeout && { approvalTimeoutS: parseDuration(approvalTimeout) }),
  };
}

/** Returns the limits for `plan`: its operation's, else its connection's, else the defaults. */
export function getApprovalLimits(catalog: Catalog, { name, action }: Plan): Required<ApprovalLimits> {
  const connection = catalog.connections.get(action.connection);
  const operation = catalog.operations.get(name);
  if (operation?.approval === "elevation") {
    return { maxApprovalWindowS: 0, approvalTimeoutS: operation.approvalTimeoutS ?? DEFAULT_ELEVATION_TIMEOUT_S };
  }
  return {
    maxApprovalWindowS: operation?.maxApprovalWindowS ?? connection?.maxApprovalWindowS ?? DEFAULT_MAX_WINDOW_S,
    approvalTimeoutS: operation?.approvalTimeoutS ?? connection?.approvalTimeoutS ?? DEFAULT_APPROVAL_TIMEOUT_S,
  };
}

/** Reports each limit that differs. An absent limit is inherited, so setting or removing one may widen. */
export function diffApprovalLimits(
  name: string,
  before: ApprovalLimits | undefined,
  after: ApprovalLimits,
  diff: CatalogDiff,
): void {
  for (const key of ["maxApprovalWindow", "approvalTimeout"] as const) {
    const [from, to] = [before?.[`${key}S`], after[`${key}S`]];
    if (from === to) continue;
    const narrows = to === 0 || (from !== undefined && to !== undefined && to < from);
    const sentence = `${name}: ${key} changes from ${formatLimit(from)} to ${formatLimit(to)}.`;
    (narrows ? diff.narrows : diff.widens).push(sentence);
  }
}

function formatLimit(seconds: number | undefined): string {
  if (seconds === undefined) return "the default";
  return seconds === 0 ? "none" : formatSeconds(seconds);
}
