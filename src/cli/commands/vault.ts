import type { Command } from "commander";
import { readVault } from "../../client/vault.ts";
import { addOperatorCommand, authenticateOperator, withDaemon } from "../operator.ts";
import { printResult } from "../output.ts";
import { getCommandHome } from "../root.ts";
import { formatScanResult } from "../scan/format.ts";

export function registerVaultCommands(root: Command): void {
  addOperatorCommand(
    root,
    "scan [paths...]",
    "find copies of stored and retired secrets in these paths or this directory, and in histories, settings and the environment",
    "sp scan",
    "sp scan ~/src ~/Downloads",
  )
    .option("--json", "print JSON")
    .action(async (paths: string[], options, command) => {
      const { home, identity } = await authenticateOperator(command);
      const { scanForSecrets } = await import("../scan/scan.ts");
      const result = scanForSecrets(await readVault(home, identity, "scan"), paths.length > 0 ? paths : ["."]);
      printResult(options, result, () => formatScanResult(result).join("\n"));
      if (result.copies.length > 0) process.exitCode = 1;
      else if (result.unreadable.length > 0) process.exitCode = 2;
    });

  addOperatorCommand(
    root,
    "rotate <secret>",
    "check and swap in a new value, verify that the old one is revoked, and scan for copies; run it again to resume",
    "sp rotate github-release",
    "op read op://dev/github/token | sp rotate github-release --yes --scan ~/src",
  )
    .option("--scan <paths...>", "scan these paths for copies, instead of in this directory", ["."])
    .option("--abandon", "abandon an open rotation, so that another can start; the active value is unchanged")
    .option("--yes", "skip the prompts, and stop at the first step that needs manual action")
    .option("--json", "print JSON")
    .action(async (name, options, command) => {
      const { rotateSecret } = await import("../rotate/rotate.ts");
      const complete = await withDaemon(command, (daemon, operator) =>
        rotateSecret({ daemon, operator, name, ...options }),
      );
      if (!complete) process.exitCode = 1;
    });

  addOperatorCommand(
    root,
    "backup <file>",
    "write the secrets, catalog and keys into one new age file, which the passphrase opens",
    "sp backup ~/sealpost-backup.age",
  ).action(async (file, _options, command) => {
    const { createBackup } = await import("../vault/backup.ts");
    await createBackup(command, file);
  });

  addOperatorCommand(
    root,
    "restore <file>",
    "restore a backup, here or on a new machine; the replaced vault is retained",
    "sp restore ~/sealpost-backup.age",
  )
    .option("--backup-passphrase-file <file>", "read the backup's passphrase from this file, if it is another one")
    .option("--yes", "skip the confirmation")
    .action(async (file, options, command) => {
      const { restoreBackup } = await import("../vault/restore.ts");
      await restoreBackup(getCommandHome(command), file, options);
    });

  addOperatorCommand(root, "passwd", "change the passphrase, and the vault key that it protects", "sp passwd")
    .option("--new-passphrase-file <file>", "read the new passphrase from this file")
    .action(async (_options, command) => {
      const { changePassphrase } = await import("../vault/passwd.ts");
      await changePassphrase(command);
    });
}
