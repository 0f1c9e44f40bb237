// Routes a prompt's id to its owner: the gate, or the source of other operators' requests.

import { createInvalidRequestError } from "../../errors/errors.ts";
import { type Approval, approveRequest, denyRequest, findPrompt, sweepExpired } from "../../gate/decisions.ts";
import { getActionDigest } from "../../gate/request.ts";
import { buildOverview, buildPrompt } from "../../gate/views.ts";
import { type ApprovalPrompt, MAX_NOTE_LENGTH, type Overview } from "../../protocol/views.ts";
import type { Daemon } from "../daemon.ts";

type Denial = { id: string; note?: string; retry?: boolean };

export function getOverview({ gate, promptSource }: Daemon): Overview {
  sweepExpired(gate);
  const overview = buildOverview(gate);
  return { ...overview, cards: [...overview.cards, ...promptSource.listPrompts()] };
}

/** Throws `expired` if no prompt is open for `id`. */
export function getPrompt(daemon: Daemon, id: string): ApprovalPrompt {
  const { catalog } = daemon.vault;
  const remotePrompt = findRemotePrompt(daemon, id);
  if (remotePrompt) return remotePrompt;
  const { request, approvalRequest } = findPrompt(daemon.gate, id);
  return buildPrompt(catalog, request, approvalRequest);
}

/** Returns the fields of the audit record that a passkey's challenge covers. */
export function getChallengeFields(daemon: Daemon, id: string): { requestId: string; actionDigest: string } {
  const remotePrompt = findRemotePrompt(daemon, id);
  if (remotePrompt) return { requestId: id, actionDigest: remotePrompt.digest };
  const { request, approvalRequest } = findPrompt(daemon.gate, id);
  return { requestId: request.id, actionDigest: getActionDigest(approvalRequest.decision) };
}

export async function approvePrompt(daemon: Daemon, approval: Approval): Promise<void> {
  const { id, approver, window } = approval;
  if (!findRemotePrompt(daemon, id)) return approveRequest(daemon.gate, approval);
  if (window) throw createInvalidRequestError("A second signature opens no approval window.", "Approve it once.");
  return daemon.promptSource.decidePrompt(id, { outcome: "approved", approver });
}

export async function denyPrompt(daemon: Daemon, { id, note, retry = false }: Denial, approver: string): Promise<void> {
  const shortNote = note?.slice(0, MAX_NOTE_LENGTH);
  if (!findRemotePrompt(daemon, id)) return denyRequest(daemon.gate, id, approver, shortNote, retry);
  return daemon.promptSource.decidePrompt(id, { outcome: "denied", approver: { name: approver }, note: shortNote });
}

function findRemotePrompt({ promptSource }: Daemon, id: string): ApprovalPrompt | undefined {
  return promptSource.listPrompts().find((prompt) => prompt.id === id);
}
