import { OperatorClient } from "../client/operator.ts";
import { SealpostError } from "../errors/errors.ts";
import { deriveOperatorKey } from "../vault/identity.ts";
import { addConnection } from "./add/add.ts";
import type { Operator } from "./operator.ts";
import { printError, printOutput } from "./output.ts";
import { askChoice, askYes } from "./questions.ts";
import { listClients } from "./setup/clients.ts";
import { configureClient } from "./setup/setup.ts";
import { WatchLink } from "./watch/link.ts";

const NO_TERMINAL_HINT = "Run `sp add`, `sp setup CLIENT` and `sp watch` separately.";

/**
 * Offers `sp add`, `sp setup` and `sp watch` to the `operator` of a new vault, with no further passphrase entry.
 * Returns the link for the watch, if the operator chooses it.
 */
export async function continueAfterInit({ home, identity }: Operator): Promise<WatchLink | undefined> {
  if (!(await askYes("Add a connection now?", NO_TERMINAL_HINT, true))) return undefined;
  const daemon = await OperatorClient.connect(home, deriveOperatorKey(identity));
  await runStep(() => addConnection(daemon, undefined)).finally(() => daemon.close());
  await runStep(async () => {
    const choices = listClients().map(({ name, title }) => ({ value: name, label: title }));
    const client = await askChoice("Which agent should use it?", [...choices, { value: "", label: "None of these" }]);
    if (client) await configureClient(home, client, {}, async () => undefined);
  });
  printOutput("Start your agent in another terminal. Its requests appear in `sp watch`.");
  const shouldWatch = await askYes("Watch for requests here?", NO_TERMINAL_HINT, true);
  return shouldWatch ? new WatchLink(home, identity) : undefined;
}

/** Runs `step` until it succeeds or the user skips it, so that a mistake does not cost another passphrase entry. */
async function runStep(step: () => Promise<void>): Promise<void> {
  for (;;) {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof SealpostError)) throw error;
      if (error.code === "cancelled") {
        throw new SealpostError("cancelled", "Stopped. The vault is created and unlocked.", NO_TERMINAL_HINT);
      }
      printError(error);
      if (!(await askYes("Try this step again?", NO_TERMINAL_HINT, true))) return;
    }
  }
}
