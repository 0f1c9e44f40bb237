import type { Command } from "commander";
import { unlockDaemon } from "../../client/launch.ts";
import { getStatus } from "../../client/operator.ts";
import { authenticateOperator } from "../operator.ts";
import { printWarnings } from "../output.ts";
import { askYes, requireConfirmation } from "../questions.ts";
import { WatchLink } from "./link.ts";

/** Authenticates the operator, and offers to unlock a locked vault with the same passphrase entry. */
export async function createWatchLink(command: Command): Promise<WatchLink> {
  const { home, identity } = await authenticateOperator(command);
  const isLocked = (await getStatus(home))?.locked ?? true;
  if (isLocked && (await askYes("The vault is locked. Unlock it?", "Run `sp unlock`.", true))) {
    const alarms = await unlockDaemon(home, identity);
    printWarnings(alarms);
    // The watch's screen hides the warnings.
    if (alarms.length > 0) await requireConfirmation("Continue?", {});
  }
  return new WatchLink(home, identity);
}
