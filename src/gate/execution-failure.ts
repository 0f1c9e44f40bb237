import type { Effect } from "../audit/records.ts";
import { type ErrorCode, type ErrorDetails, isRefusal, SealpostError } from "../errors/errors.ts";
import { InternalError, type MaskText } from "./internal-error.ts";

/** Failure codes that, like every refusal code, tell the caller that its action did not reach the target. */
const NOT_SENT_CODES: ErrorCode[] = ["audit_unavailable", "unreachable", "untrusted_target"];
const CHECK_TARGET_HINT = "Do not repeat it before you have checked the target's state.";

/** How far an action had progressed when it failed. */
export interface Progress {
  readOnly: boolean;
  /** The channel received the action. */
  dispatched: boolean;
  /** The target responded, with a status, output or an exit code. */
  responded: boolean;
  /** The gate ended the action. Otherwise the channel did, and it refuses only what it has not sent. */
  interrupted: boolean;
}

export interface Failure {
  result: ErrorDetails & { outcome: "refused" | "failed" };
  /** Absent when only the channel knows, and its code says so. */
  effect?: Effect;
  /** The masked cause of an unexpected exception. */
  cause?: string;
}

export function impliesNotSent(code: ErrorCode): boolean {
  return isRefusal(code) || NOT_SENT_CODES.includes(code);
}

/** Converts `error` to a result that never reports a sent action as refused, or a sent mutation as safe to retry. */
export function classifyFailure(error: unknown, progress: Progress, maskText: MaskText): Failure {
  const { readOnly, dispatched, responded, interrupted } = progress;
  const effect = !dispatched ? "not_sent" : readOnly ? "read_only" : "unknown";
  if (!(error instanceof SealpostError)) {
    const message = `Sealpost failed during the call${effect === "unknown" ? ", which may or may not have taken effect" : ""}.`;
    const hint = `${effect === "unknown" ? CHECK_TARGET_HINT : "Retry once."} The cause is in \`sp audit log\`.`;
    const internalError = new InternalError(error, maskText, message, hint);
    return { result: { outcome: "failed", ...internalError.toJSON() }, effect, cause: internalError.maskedCause };
  }
  const { code, message, hint } = error;
  if (!dispatched || !(responded || interrupted)) {
    const outcome = isRefusal(code) ? "refused" : "failed";
    return { result: { outcome, code, message, hint }, effect: dispatched ? undefined : effect };
  }
  // `audit_unavailable` after a response means that a captured value was not saved, even if the method was GET.
  if (readOnly ? code === "audit_unavailable" : interrupted || impliesNotSent(code)) {
    const summary = `It was stopped while running (${code}), and may or may not have taken effect.`;
    const details = { code: "outcome_unknown", message: summary, hint: `Do not repeat it. ${message}` } as const;
    return { result: { outcome: "failed", ...details }, effect: "unknown" };
  }
  const fullMessage = isRefusal(code) ? `${message} The read-only request had already started.` : message;
  return { result: { outcome: "failed", code, message: fullMessage, hint }, effect };
}
