import { escapeInvisible } from "../../system/text.ts";

/**
 * Level `problem` prevents operation or violates a guarantee. Level `warning` is a limitation or an incomplete setup
 * step.
 */
export type CheckResult =
  { level: "ok"; message: string; fix?: undefined } | { level: "warning" | "problem"; message: string; fix: string };

/** A result with the name of its check. */
export type NamedCheckResult = { check: string } & CheckResult;

export function createOkResult(message: string): CheckResult {
  return { level: "ok", message: escapeInvisible(message) };
}

export function createWarningResult(message: string, fix: string): CheckResult {
  return { level: "warning", message: escapeInvisible(message), fix: escapeInvisible(fix) };
}

export function createProblemResult(message: string, fix: string): CheckResult {
  return { level: "problem", message: escapeInvisible(message), fix: escapeInvisible(fix) };
}

/** Returns the failures among `results`, or one `ok` result with `message` if there are none. */
export function defaultToOk(results: (CheckResult | false | undefined)[], message: string): CheckResult[] {
  const failures = results.filter((result) => typeof result === "object");
  return failures.length > 0 ? failures : [createOkResult(message)];
}
