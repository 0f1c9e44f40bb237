import { acceptSuggestions, buildSuggestionRows, fetchProposal } from "../client/suggestions.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { Row } from "../protocol/prompt-rows.ts";
import type { Login } from "./login.ts";

export interface SuggestionView {
  id: string;
  rows: Row[];
}

/** Returns the rule that would admit the refused `request`. Throws the reason if there is none. */
export async function fetchSuggestion({ link }: Login, request: string): Promise<SuggestionView> {
  const { suggestions, skipped } = await fetchProposal(link.client, link.home);
  const suggestion = suggestions.find(({ refusals }) => refusals.some((refusal) => refusal.request === request));
  if (suggestion) return { id: suggestion.id, rows: buildSuggestionRows(suggestion) };
  const reason =
    skipped.find((refusal) => refusal.request === request)?.reason ??
    "The call is in scope now, names no single connection, or is not recent.";
  throw createInvalidRequestError(`No rule is proposed. ${reason}`, "`sp config edit` makes any change.");
}

/** Adds the suggestion `id`. The rule is derived from the log again, so that a page cannot supply one. */
export async function acceptSuggestion(login: Login, id: string, passphrase: string): Promise<void> {
  const { client, home } = login.link;
  const proposal = await fetchProposal(client, home);
  await acceptSuggestions(client, proposal, [id], (digest) => login.createProof(passphrase, digest));
}
