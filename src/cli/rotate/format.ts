import type { Rotation } from "../../daemon/operator/rotate.ts";
import type { CredentialCheckResult } from "../../rotation/credential-verifier.ts";
import type { UsageReport } from "../../rotation/usage-report.ts";
import { escapeInvisible, formatCount } from "../../system/text.ts";
import { formatTable } from "../output.ts";

export function formatUses(uses: Rotation["uses"]): string[] {
  return formatTable(uses.map(({ connection, target, check }) => [connection, target, check ?? "no check"])).split(
    "\n",
  );
}

export function formatCheckResults(results: CredentialCheckResult[]): string[] {
  if (results.length === 0) return ["No connection uses it any more, so nothing can test it."];
  const rows = results.map(({ connection, target, verdict, detail }) => [connection, target, `${verdict}: ${detail}`]);
  return formatTable(rows).split("\n");
}

export function formatUsageReport({ calls, failures, new_callers, partial }: UsageReport): string[] {
  const failureCount = failures.reduce((sum, failure) => sum + failure.count, 0);
  return [
    `${formatCount(calls, "call")}, ${formatCount(failureCount, "failure")}, ${formatCount(new_callers.length, "new caller")}.`,
    ...failures.map(({ name, cause, count }) => `failed: ${name}, ${cause}, ${formatCount(count, "time")}`),
    ...new_callers.map((caller) => `new caller: ${caller}`),
    ...(partial ? ["The log is long, and only its newest records were read."] : []),
  ].map(escapeInvisible);
}
