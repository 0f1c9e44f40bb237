import { createPassphraseProof } from "../approval/passphrase.ts";
import { DEFAULT_LAYER, getLayer } from "../catalog/layers.ts";
import { addSuggestions, type Proposal, type Suggestion } from "../catalog/suggest.ts";
import type { OperatorClient } from "../client/operator.ts";
import { acceptSuggestions, buildSuggestionRows, fetchProposal, selectSuggestions } from "../client/suggestions.ts";
import { escapeInvisible, formatCount } from "../system/text.ts";
import { printLayer } from "./catalog.ts";
import type { Operator } from "./operator.ts";
import { printJson, printNotice, printOutput } from "./output.ts";
import { formatRowLines } from "./prompt-text.ts";
import { askYes } from "./questions.ts";

const MAX_SKIPPED_LINES = 20;
const MAX_SKIPPED_DETAIL_LENGTH = 200;

interface Options {
  /** The ids of the suggestions to accept, or true to confirm each one. */
  accept?: string[] | true;
  json?: boolean;
  /** The layer to print. Without it, rules are proposed for every layer, and the default one is printed. */
  layer?: string;
}

export async function suggestRules(
  daemon: OperatorClient,
  { home, identity }: Operator,
  options: Options,
): Promise<void> {
  const proposal = await fetchProposal(daemon, home);
  const { name: layerName } = getLayer(proposal.source, options.layer);
  if (options.layer) {
    proposal.suggestions = proposal.suggestions.filter(({ layer = DEFAULT_LAYER }) => layer === layerName);
  }
  if (options.json) return printJson(toJsonProposal(proposal));
  if (!options.accept) return printProposal(proposal, layerName);

  const accepted = options.accept === true ? await confirmEach(proposal) : selectSuggestions(proposal, options.accept);
  if (accepted.length === 0) return printOutput("Nothing was changed.");
  const ids = accepted.map(({ id }) => id);
  await acceptSuggestions(daemon, proposal, ids, (digest) => createPassphraseProof(identity, digest));
  for (const { connection, list, rule } of accepted) printOutput(`Added to ${connection}, under ${list}: ${rule}`);
}

/** Prints the extended layer `layerName` to standard output, and its explanation to standard error. */
function printProposal(proposal: Proposal, layerName: string): void {
  const { source, suggestions } = proposal;
  printLayer(addSuggestions(source, suggestions), layerName);
  for (const suggestion of suggestions) printNotice(`\n${formatSuggestion(suggestion)}`);
  printOmissions(proposal);
  if (suggestions.length === 0) return;
  printNotice(`\nNothing was changed. \`sp suggest --accept\` reviews ${formatCount(suggestions.length, "rule")}.`);
}

async function confirmEach(proposal: Proposal): Promise<Suggestion[]> {
  printOmissions(proposal);
  const accepted: Suggestion[] = [];
  for (const suggestion of proposal.suggestions) {
    printOutput(`\n${formatSuggestion(suggestion)}`);
    if (await askYes("Add this rule?", "Give the ids that `sp suggest` prints: --accept ID."))
      accepted.push(suggestion);
  }
  return accepted;
}

function printOmissions({ suggestions, skipped }: Proposal): void {
  const lines = skipped.map(({ name, detail, reason }) =>
    escapeInvisible(`${name} ${detail.slice(0, MAX_SKIPPED_DETAIL_LENGTH)}: ${reason}`),
  );
  const distinctLines = [...new Set(lines)];
  if (lines.length > 0) printNotice(["\nNot proposed:", ...distinctLines.slice(0, MAX_SKIPPED_LINES)].join("\n  "));
  else if (suggestions.length === 0) printNotice("No call of the last 24 hours is still out of scope.");
  if (distinctLines.length > MAX_SKIPPED_LINES) printNotice("  `sp suggest --json` lists the rest.");
}

function formatSuggestion(suggestion: Suggestion): string {
  const rows = [...buildSuggestionRows(suggestion), { label: "Id", lines: [suggestion.id] }];
  return formatRowLines(rows, process.stderr.columns || Number.POSITIVE_INFINITY).join("\n");
}

function toJsonProposal({ suggestions, skipped }: Proposal): object {
  return { suggestions: suggestions.map(({ path, currentRules, ...suggestion }) => suggestion), skipped };
}
