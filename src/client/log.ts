import type { ActiveSessions, CallEntry } from "../audit/calls.ts";
import type { SignedHead } from "../audit/head.ts";
import { isSignedBy } from "../audit/statement.ts";
import type { Secret } from "../crypto/secret.ts";
import type { AuditAccess } from "../daemon/operator/anonymous.ts";
import type { Home } from "../system/home.ts";
import { loadVault } from "../vault/vault.ts";
import { connectToService } from "./launch.ts";
import { getStatus, OperatorClient } from "./operator.ts";

export interface LogPage {
  /** Newest first. */
  entries: CallEntry[];
  more: boolean;
}

/**
 * Returns the log's keys and its witness. This works while locked: it needs no daemon, or only a locked one if the
 * vault belongs to the service. Root reads that vault directly, even when the service is down.
 */
export async function getAuditAccess(home: Home, identity: Secret): Promise<AuditAccess> {
  await requestCheckpoint(home);
  if (!home.service || process.getuid?.() === 0) return (await loadVault(home.vault, identity)).audit;
  const service = await connectToService(home, home.service);
  return service.callAndClose("auditAccess", { identity: identity.reveal() });
}

/** Asks the daemon, if one is running, to sign the records that it has not signed yet. */
export async function requestCheckpoint(home: Home): Promise<void> {
  const daemon = await OperatorClient.connect(home).catch(() => undefined);
  await daemon?.callAndClose("checkpoint").catch(() => {});
}

/** Returns a validly signed head for all that the daemon has written, or undefined unless an unlocked one responds. */
export async function fetchLiveHead(home: Home): Promise<SignedHead | undefined> {
  const daemon = await OperatorClient.connect(home).catch(() => undefined);
  const head = await daemon?.callAndClose("getLiveHead").catch(() => undefined);
  return head && isSignedBy(head, head.signer) ? head : undefined;
}

export async function fetchActiveSessions(home: Home): Promise<ActiveSessions> {
  const time = Date.now();
  const status = await getStatus(home).catch(() => undefined);
  return { ids: new Set(status?.sessions.map(({ id }) => id)), time };
}

/** Reads the first `pageSize` entries of `search` that pass `filter`, and then stops it. */
export async function readPage(
  search: AsyncIterable<CallEntry>,
  pageSize: number,
  filter: (entry: CallEntry) => boolean = () => true,
): Promise<LogPage> {
  const entries: CallEntry[] = [];
  for await (const entry of search) {
    if (!filter(entry)) continue;
    if (entries.length === pageSize) return { entries, more: true };
    entries.push(entry);
  }
  return { entries, more: false };
}
