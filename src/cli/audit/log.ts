import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { searchCalls } from "../../audit/calls.ts";
import { getArchivedSeq } from "../../audit/files.ts";
import { requireHead } from "../../audit/follow.ts";
import type { ReaderKeys } from "../../audit/keys.ts";
import { formatSummary, summarizeEntries } from "../../audit/summary.ts";
import { fetchActiveSessions, fetchLiveHead, getAuditAccess, readPage, requestCheckpoint } from "../../client/log.ts";
import { OperatorClient } from "../../client/operator.ts";
import type { Home } from "../../system/home.ts";
import { deriveOperatorKey } from "../../vault/identity.ts";
import { authenticateOperator } from "../operator.ts";
import { formatTable, printNotice, printResult } from "../output.ts";
import { withProgress } from "../progress.ts";
import { getCommandHome } from "../root.ts";
import { loadReaderKey } from "./reader-key.ts";
import { formatEntryRow, streamLog } from "./stream.ts";

/** Runs `sp audit log`. */
export async function showLog(command: Command): Promise<void> {
  const { session, name, outcome, since, after, limit, summary, json, follow, otlp, cursor, archive, keyFile } =
    command.opts();
  const home = getCommandHome(command);
  const directory = archive === undefined ? home.audit : resolve(archive);
  const { keys, operations } = await fetchAccess(command, home);
  if (archive !== undefined || keyFile !== undefined) requireHead(directory, keys);
  printLogStart(directory);
  const filter = { session, name, operations, outcome, since };
  if (follow || otlp || cursor) return streamLog(home, directory, keys, filter, { follow, otlp, cursor, after, json });

  const query = { ...filter, after, fetchLiveHead: async () => (archive ? undefined : fetchLiveHead(home)) };
  const newestFirst = searchCalls(directory, keys, query, await fetchActiveSessions(home));
  if (summary) {
    const counts = await withProgress("Counting the log", () => summarizeEntries(newestFirst));
    return printResult({ json }, counts, () => formatSummary(counts));
  }
  const { entries, more } = await withProgress("Searching the log", () => readPage(newestFirst, limit));
  if (more) printNotice(`There are more than these ${limit} records. Narrow the search, or raise --limit.`);
  entries.reverse();
  printResult({ json }, entries, () => formatTable(entries.map(formatEntryRow)) || "No record matches.");
}

/** Prints where the log in `directory` starts, if earlier records were archived. */
export function printLogStart(directory: string): void {
  const archivedSeq = getArchivedSeq(directory);
  if (archivedSeq) printNotice(`The log starts at record ${archivedSeq + 1}. Earlier records were archived.`);
}

export function parseSequenceNumber(text: string): number {
  if (/^\d{1,15}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a record's seq, or 0 for the whole log.");
}

/** Returns the log's keys, and the operations of the connection in `--name`, which a reader key cannot look up. */
async function fetchAccess(command: Command, home: Home): Promise<{ keys: ReaderKeys; operations?: string[] }> {
  const { keyFile, name } = command.opts();
  if (keyFile !== undefined) {
    await requestCheckpoint(home);
    return { keys: await loadReaderKey(keyFile) };
  }
  const { identity } = await authenticateOperator(command);
  const { keys } = await getAuditAccess(home, identity);
  if (name === undefined) return { keys };
  // The import loads the catalog parser, which only a search by name needs.
  const { listOperationNames } = await import("../../client/operation-names.ts");
  const operations = await listOperationNames(
    async () => (await OperatorClient.connect(home, deriveOperatorKey(identity))).callAndClose("catalog"),
    name,
  );
  return { keys, operations };
}
