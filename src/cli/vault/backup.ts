import { existsSync } from "node:fs";
import type { Command } from "commander";
import { readVault } from "../../client/vault.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { formatCount } from "../../system/text.ts";
import { sealBackup } from "../../vault/backup.ts";
import { writeNewFile } from "../files.ts";
import { authenticateOperator } from "../operator.ts";
import { printOutput } from "../output.ts";
import { withProgress } from "../progress.ts";

export async function createBackup(command: Command, file: string): Promise<void> {
  if (existsSync(file)) {
    throw createInvalidRequestError(`${file} exists, and a backup overwrites nothing.`, "Choose another name.");
  }
  const { home, identity, passphrase } = await authenticateOperator(command);
  const contents = await readVault(home, identity, "backup");
  writeNewFile(file, await withProgress("Encrypting the backup", () => sealBackup(contents, passphrase)));
  printOutput(`Wrote ${formatCount(contents.secrets.length, "secret")}, the catalog and the keys to ${file}.`);
  printOutput("The current passphrase decrypts it. The log is not in it: `sp audit export` copies that.");
}
