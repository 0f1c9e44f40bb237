import type { Command } from "commander";
import { createPassphraseProof, getIdentityChangeDigest } from "../../approval/passphrase.ts";
import { stopDaemon, unlockDaemon } from "../../client/launch.ts";
import { getStatus, lockDaemon, OperatorClient } from "../../client/operator.ts";
import { createIdentity, deriveOperatorKey, wrapIdentity } from "../../vault/identity.ts";
import { authenticateOperator, choosePassphrase } from "../operator.ts";
import { printOutput, printWarnings } from "../output.ts";
import { withProgress } from "../progress.ts";

/** The identity changes too. Otherwise the old passphrase and a copy of identity.age would open every later vault. */
export async function changePassphrase(command: Command): Promise<void> {
  const { home, identity } = await authenticateOperator(command);
  const noTerminalHint = "Run this in a terminal, or give --new-passphrase-file.";
  const passphrase = await choosePassphrase(command.opts().newPassphraseFile, noTerminalHint);
  const newIdentity = await createIdentity();
  const wrapped = Buffer.from(
    await withProgress("Generating the new key", () => wrapIdentity(newIdentity, passphrase)),
  ).toString("base64");

  // Only an unlocked daemon can sign the audit record. Its initial state is restored afterwards.
  const initialStatus = await getStatus(home).catch(() => undefined);
  printWarnings(await unlockDaemon(home, identity));
  try {
    const daemon = await OperatorClient.connect(home, deriveOperatorKey(identity));
    const proof = createPassphraseProof(identity, getIdentityChangeDigest(newIdentity));
    await daemon.callAndClose("changeIdentity", { identity: newIdentity.reveal(), wrapped, proof });
  } finally {
    if (!initialStatus) await stopDaemon(home);
    else if (initialStatus.locked) await lockDaemon(home);
  }
  printOutput("The passphrase is changed. Start `sp watch` and `sp console` again, if they are running.");
  printOutput(
    "The old one still opens earlier backups, and any vault that a restore set aside: back up anew, and delete them.",
  );
}
