import type { SourcePair } from "../../catalog/secret-sources.ts";
import { SealpostError } from "../../errors/errors.ts";
import { escapeInvisible } from "../../system/text.ts";
import { printNotice } from "../output.ts";
import { askYes } from "../questions.ts";

/**
 * Shows each of `pairs` and asks for it separately, unless `confirmedIds` has its id. No `--yes` skips this. Returns
 * the ids, or throws at the first pair that is not confirmed.
 */
export async function confirmPairs(pairs: SourcePair[], confirmedIds: string[] = []): Promise<string[]> {
  for (const { id, name, reference, destination } of pairs) {
    const lines = [`New use of a store's item, as the secret ${name}:`, `From  ${reference}`, `To    ${destination}`];
    printNotice(lines.map(escapeInvisible).join("\n  "));
    if (confirmedIds.includes(id)) continue;
    const noTerminalHint = `Confirm this pair in a terminal, or add: --confirm ${id}`;
    if (await askYes(`Send ${reference} there?`, noTerminalHint)) continue;
    throw new SealpostError("denied", "The pair was not confirmed.", "Ask who changed the file, and why.");
  }
  return pairs.map(({ id }) => id);
}
