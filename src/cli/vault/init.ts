import { chmodSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { unlockDaemon } from "../../client/launch.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { checkSocketPath, type Home } from "../../system/home.ts";
import { createEmptyContents } from "../../vault/contents.ts";
import { createIdentity, wrapIdentity } from "../../vault/identity.ts";
import { saveVault } from "../../vault/vault.ts";
import { createFileError, writeNewFile } from "../files.ts";
import { choosePassphrase, type Operator } from "../operator.ts";
import { printOutput, printWarnings } from "../output.ts";
import { withProgress } from "../progress.ts";

/** Creates and unlocks the vault, and returns its operator. */
export async function initVault(home: Home, passphraseFile: string | undefined): Promise<Operator> {
  checkSocketPath(home.agentSocket);
  if (hasVault(home)) {
    throw createInvalidRequestError(
      "This home directory already has a vault.",
      "Run `sp unlock`, or choose another --home.",
    );
  }
  const passphrase = await choosePassphrase(passphraseFile);
  const identity = await createIdentity();
  const wrapped = await withProgress("Creating the vault", () => wrapIdentity(identity, passphrase));
  createHome(home);
  // Exclusive creation of this file is the lock: of two concurrent `sp init` commands, one fails here.
  writeNewFile(home.identity, wrapped);
  await saveVault(home.vault, identity, createEmptyContents()).catch((error) => {
    rmSync(home.identity);
    throw error;
  });
  printWarnings(await unlockDaemon(home, identity));
  printOutput("The vault is created and unlocked.");
  return { home, identity };
}

/** Whether either vault file exists. */
export function hasVault(home: Home): boolean {
  return existsSync(home.identity) || existsSync(home.vault);
}

export function createHome({ dir }: Home): void {
  try {
    mkdirSync(dir, { recursive: true });
    chmodSync(dir, 0o700);
  } catch (error) {
    throw createFileError(`The home directory ${dir}`, "created", error);
  }
}
