import type { ReaderKeys } from "../audit/keys.ts";
import { readLog } from "../audit/reader.ts";
import type { AuditEntry } from "../audit/records.ts";
import type { Catalog } from "../catalog/types.ts";
import { formatProgram } from "../protocol/prompt-rows.ts";
import { CHECK_SESSION } from "./check.ts";
import { listUses } from "./uses.ts";

/** A caller is new if it did not use the secret in this interval before the swap. */
const CALLER_HISTORY_MS = 7 * 24 * 60 * 60_000;
const MAX_RECORDS = 500_000;

/** What agents did with a secret since it was swapped. */
export interface UsageReport {
  calls: number;
  failures: { name: string; cause: string; count: number }[];
  new_callers: string[];
  /** Only the newest `MAX_RECORDS` records were read. */
  partial: boolean;
}

export async function buildUsageReport(
  auditDirectory: string,
  keys: ReaderKeys,
  catalog: Catalog,
  secrets: string[],
  swappedAt: number,
): Promise<UsageReport> {
  const names = listAffectedNames(catalog, secrets);
  const failures = new Map<string, UsageReport["failures"][number]>();
  const sessions = { before: new Set<string>(), after: new Set<string>() };
  const callers = new Map<string, string>();
  let calls = 0;
  let recordCount = 0;
  const query = { since: swappedAt - CALLER_HISTORY_MS, limit: MAX_RECORDS };
  for await (const entry of readLog(auditDirectory, keys, query)) {
    recordCount++;
    if ("caller" in entry && entry.event === "started") {
      const { caller } = entry;
      callers.set(
        entry.session,
        `${formatProgram(caller)} as uid ${caller.uid} in ${caller.directory ?? "(unavailable)"}`,
      );
    }
    if (entry.type !== "result" || entry.hostResults || entry.session === CHECK_SESSION || !names.has(entry.name))
      continue;
    sessions[entry.time < swappedAt ? "before" : "after"].add(entry.session);
    if (entry.time < swappedAt) continue;
    calls++;
    const cause = getFailureCause(entry);
    const key = `${entry.name} ${cause}`;
    if (cause) failures.set(key, { name: entry.name, cause, count: (failures.get(key)?.count ?? 0) + 1 });
  }
  const getCaller = (session: string): string => callers.get(session) ?? `session ${session}`;
  const earlierCallers = new Set([...sessions.before].map(getCaller));
  const newCallers = [...new Set([...sessions.after].map(getCaller))].filter((caller) => !earlierCallers.has(caller));
  return { calls, failures: [...failures.values()], new_callers: newCallers, partial: recordCount === MAX_RECORDS };
}

/** Returns the connections that use `secrets`, those whose `via` chain includes one, and their fleets and operations. */
function listAffectedNames(catalog: Catalog, secrets: string[]): Set<string> {
  const names = new Set(listUses(catalog, secrets).map(({ connection }) => connection.name));
  const connections = [...catalog.connections.values()];
  // Iterating a Set also visits the elements that are added meanwhile.
  for (const name of names) {
    for (const connection of connections)
      if ("via" in connection && connection.via === name) names.add(connection.name);
  }
  for (const [fleet, members] of catalog.fleets) if (members.some((member) => names.has(member))) names.add(fleet);
  for (const { name, connection } of catalog.operations.values()) if (names.has(connection)) names.add(name);
  return names;
}

function getFailureCause({ code, status = 0, exitCode }: AuditEntry & { type: "result" }): string | undefined {
  if (code) return code;
  if (status >= 400) return `HTTP ${status}`;
  return exitCode ? `exit ${exitCode}` : undefined;
}
