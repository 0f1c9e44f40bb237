import type { CheckResult } from "../../channel-api/executor.ts";
import type { Headers } from "../../protocol/call.ts";
import { asObject, parseJson } from "../../system/json.ts";

const INVALID_TOKEN_ERROR = /^(invalid_auth|not_authed|token_revoked|token_expired|account_inactive)?$/;
const TRANSIENT_ERROR = /^(rate_?limited|internal_error|fatal_error|service_unavailable|request_timeout)$/;

/** Derives a verdict on the credential from the response to an endpoint's `check` request. */
export function classifyCheckResponse(status: number, headers: Headers, body: string): CheckResult {
  const message = `HTTP ${status}`;
  if (status === 401) return { verdict: "rejected", message };
  const isRateLimited = status >= 400 && ("retry-after" in headers || headers["x-ratelimit-remaining"] === "0");
  if (status >= 500 || status === 408 || status === 429 || isRateLimited) return { verdict: "unknown", message };
  // AWS uses status 403 both for an unknown key and for a valid key that lacks a permission.
  if (status === 403 && body.includes("AccessDenied"))
    return { verdict: "refused", message: `${message} AccessDenied` };
  return status >= 300 ? { verdict: "refused", message } : classifySuccessBody(message, asObject(parseJson(body)));
}

/** Slack and GraphQL servers report failures in the body of a 200 response. */
function classifySuccessBody(statusText: string, { ok, error, errors, data }: Record<string, unknown>): CheckResult {
  if (ok === false) {
    const errorCode = typeof error === "string" ? error : "";
    const message = `${statusText} with ok: false${/^\w{1,40}$/.test(errorCode) ? `, ${errorCode}` : ""}`;
    if (INVALID_TOKEN_ERROR.test(errorCode)) return { verdict: "rejected", message };
    return { verdict: TRANSIENT_ERROR.test(errorCode) ? "unknown" : "refused", message };
  }
  const hasErrors = Array.isArray(errors) && errors.length > 0;
  return hasErrors && Object.values(data ?? {}).every((field) => field === null)
    ? { verdict: "refused", message: `${statusText} with errors and no data` }
    : { verdict: "accepted", message: statusText };
}
