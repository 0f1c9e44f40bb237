import { getRuleAdditionDigest } from "../approval/passphrase.ts";
import { readLog } from "../audit/reader.ts";
import type { Subject } from "../audit/records.ts";
import { addSuggestions, type Proposal, proposeRules, type Refusal, type Suggestion } from "../catalog/suggest.ts";
import { CHANNELS } from "../channels/registry.ts";
import { hashValue } from "../crypto/digest.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { Row } from "../protocol/prompt-rows.ts";
import type { Home } from "../system/home.ts";
import { escapeInvisible } from "../system/text.ts";
import type { OperatorClient } from "./operator.ts";

const DAY_MS = 24 * 60 * 60_000;
const DENIAL_MAX_AGE_MS = 7 * DAY_MS;
const MAX_REFUSALS = 1000;
const MAX_EXAMPLES = 3;

const LIST_EFFECTS = {
  allow: "Matching calls run without a prompt.",
  ask: "Each matching call needs an approval.",
  filters: "Matching commands read the output of any admitted command without a prompt.",
};

/** Returns the rules that would admit the `out_of_scope` calls of the last 24 hours, newest first. */
export async function fetchProposal(daemon: OperatorClient, home: Home): Promise<Proposal> {
  const source = await daemon.call("catalog");
  const keys = await daemon.call("getReaderKeys");
  await daemon.call("checkpoint");
  const refusals: Refusal[] = [];
  const refusalQuery = { outcome: "out_of_scope", since: Date.now() - DAY_MS, limit: MAX_REFUSALS };
  for await (const entry of readLog(home.audit, keys, refusalQuery)) {
    // A record with a target is of a call that a rule admitted, and one without a detail is only a count.
    if (entry.type !== "refusal" || entry.target !== undefined) continue;
    const { request, session, name, detail } = entry;
    if (request && name && detail) refusals.push({ request, session, name, detail });
  }
  const denials: Subject[] = [];
  if (refusals.length > 0) {
    for await (const entry of readLog(home.audit, keys, { outcome: "denied", since: Date.now() - DENIAL_MAX_AGE_MS })) {
      if (entry.type === "decision") denials.push(entry);
    }
  }
  return proposeRules(source, CHANNELS, refusals, denials);
}

/** Returns the suggestions with the given `ids`. Throws if `proposal` lacks one. */
export function selectSuggestions({ suggestions }: Proposal, ids: string[]): Suggestion[] {
  return [...new Set(ids)].map((id) => {
    const suggestion = suggestions.find((candidate) => candidate.id === id);
    if (suggestion) return suggestion;
    throw createInvalidRequestError(
      `No current suggestion has the id ${id}. Nothing was changed.`,
      "Its connection may have changed since it was shown. `sp suggest` lists the current ones.",
    );
  });
}

/** Adds the suggestions `ids` to the active catalog, and keeps all grants. `createProof` returns a passphrase proof. */
export async function acceptSuggestions(
  daemon: OperatorClient,
  proposal: Proposal,
  ids: string[],
  createProof: (digest: string) => string | Promise<string>,
): Promise<void> {
  const source = addSuggestions(proposal.source, selectSuggestions(proposal, ids));
  const base = hashValue(proposal.source);
  await daemon.call("addRules", { source, base, proof: await createProof(getRuleAdditionDigest(base, source)) });
}

/** Returns all that the operator must see before accepting `suggestion`. */
export function buildSuggestionRows({ connection, layer, target, list, rule, refusals, notes }: Suggestion): Row[] {
  const details = [...new Set(refusals.map(({ detail }) => detail))];
  const omittedCount = details.length - MAX_EXAMPLES;
  const effects = [LIST_EFFECTS[list], `Sessions that hold ${connection} keep their grants, and gain this rule.`];
  if (rule.includes("*")) effects.splice(1, 0, "Each * matches any one value, not only an id.");
  if (layer) effects.push(`It changes only your copy of the layer ${layer}, until that layer's file is applied again.`);
  const rows = {
    Rule: [`${list}: ${rule}`],
    Connection: [`${connection}, ${target}`],
    Refused: [...details.slice(0, MAX_EXAMPLES), ...(omittedCount > 0 ? [`and ${omittedCount} more`] : [])],
    Sessions: [[...new Set(refusals.flatMap(({ session }) => session ?? []))].slice(0, MAX_EXAMPLES).join(", ")],
    Effect: effects,
    Notes: notes,
  };
  return Object.entries(rows)
    .filter(([, lines]) => lines.length > 0)
    .map(([label, lines]) => ({ label, lines: lines.map(escapeInvisible) }));
}
