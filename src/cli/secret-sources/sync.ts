import type { OperatorClient } from "../../client/operator.ts";
import type { SyncPlan } from "../../daemon/operator/secret-sources.ts";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { formatCount } from "../../system/text.ts";
import { printError, printNotice, printOutput, printWarnings } from "../output.ts";
import { normalizeSecret } from "../secrets.ts";
import { confirmPairs } from "./pairs.ts";
import { StoreReader } from "./stores.ts";

interface Options {
  /** The ids of the pairs that need no prompt. */
  confirm?: string[];
  unmasked?: boolean;
}

/** `sp secret set NAME --from REFERENCE`. */
export async function setFromSource(
  daemon: OperatorClient,
  source: { name: string; reference: string },
  options: Options,
): Promise<void> {
  for (const plan of await daemon.call("planSync", { source }))
    await copyValue(daemon, new StoreReader(), plan, options);
  printOutput(`Stored ${source.name}.`);
  const { reference } = (await daemon.call("planSync", {})).find(({ name }) => name === source.name) ?? source;
  if (reference !== source.reference) {
    printWarnings([`The catalog names another source, ${reference}, which \`sp secret sync\` will offer.`]);
  }
}

/** Copies each of `names`, by default every secret that has a source. Returns whether none failed. */
export async function syncSecrets(daemon: OperatorClient, names: string[], options: Options): Promise<boolean> {
  const allPlans = await daemon.call("planSync", {});
  const unknownName = names.find((name) => !allPlans.some((plan) => plan.name === name));
  if (unknownName !== undefined) {
    throw createInvalidRequestError(
      `No secret named ${unknownName} has a source. Nothing was changed.`,
      "`sp secret list` shows the sources, and `sp secret set NAME --from REFERENCE` gives one.",
    );
  }
  const plans = allPlans.filter(({ name }) => names.length === 0 || names.includes(name));
  if (plans.length === 0) printOutput("No secret has a source. `sp secret set NAME --from REFERENCE` gives one.");
  const storedNames = new Set((await daemon.call("listSecrets")).flatMap(({ name, set_at }) => (set_at ? [name] : [])));
  const reader = new StoreReader();
  let failureCount = 0;
  for (const plan of plans) {
    const { name, reference } = plan;
    try {
      const hasChanged = await copyValue(daemon, reader, plan, options);
      const outcome = storedNames.has(name) ? "updated" : "stored";
      printOutput(`${name}: ${hasChanged ? `${outcome} from ${reference}` : "unchanged"}`);
    } catch (error) {
      if (!(error instanceof SealpostError) || ["cancelled", "locked", "not_running"].includes(error.code)) throw error;
      failureCount++;
      const effect = storedNames.has(name) ? "keeps its old value" : "still has no value";
      printError({ ...error.toJSON(), message: `${name} was not synced, and ${effect}. ${error.message}` });
    }
  }
  if (failureCount > 0) printNotice(`${failureCount} of ${formatCount(plans.length, "secret")} failed.`);
  return failureCount === 0;
}

/** Reads the store only after the operator has confirmed each new pair. Returns whether the value changed. */
async function copyValue(
  daemon: OperatorClient,
  reader: StoreReader,
  plan: SyncPlan,
  options: Options,
): Promise<boolean> {
  const { name, reference, replacesOtherValue, newPairs } = plan;
  if (replacesOtherValue) printNotice(`${name} has a value from elsewhere, which would move to the history.`);
  const confirmedPairs = await confirmPairs(newPairs, options.confirm);
  const value = (await normalizeSecret(reader.readValue(reference).reveal())).reveal();
  return daemon.call("syncSecret", { name, reference, value, confirmedPairs, unmasked: options.unmasked });
}
