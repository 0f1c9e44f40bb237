import { once } from "node:events";
import type { Command } from "commander";
import { startDaemon, stopDaemon, unlockDaemon } from "../../client/launch.ts";
import type { Home } from "../../system/home.ts";
import { formatServiceCommand } from "../../system/service.ts";
import { addOperatorCommand, authenticateOperator } from "../operator.ts";
import { printNotice, printOutput, printWarnings } from "../output.ts";
import { lockVault, warnIfRestrictionsUnsaved } from "../restrictions.ts";
import { addCommand, getCommandHome } from "../root.ts";
import { initVault } from "../vault/init.ts";
import { runWatch } from "../watch/watch.ts";

export function registerStartCommands(root: Command): void {
  addCommand(root, "demo", "run a demonstration with a generated secret in a temporary home", "sp demo").action(
    async () => {
      const { runDemo } = await import("../demo.ts");
      await runDemo();
    },
  );

  addOperatorCommand(
    root,
    "init",
    "create the vault, then offer to add a connection, set up an agent and watch",
    "sp init",
  ).action((options, command) => runInit(getCommandHome(command), options.passphraseFile));

  addOperatorCommand(root, "unlock", "unlock the vault, starting the daemon if necessary", "sp unlock").action(
    async (_options, command) => {
      const { home, identity } = await authenticateOperator(command);
      printWarnings(await unlockDaemon(home, identity));
      printOutput("Unlocked.");
    },
  );

  addCommand(root, "lock", "end all sessions and calls, and discard the keys from memory", "sp lock").action(
    async (_options, command) => {
      const running = await lockVault(getCommandHome(command));
      printOutput(running ? "Locked." : "The daemon is not running, so the vault is locked.");
      await warnIfRestrictionsUnsaved(getCommandHome(command));
    },
  );

  addCommand(root, "stop", "lock, and stop the daemon", "sp stop").action(async (_options, command) => {
    const home = getCommandHome(command);
    const stopped = await stopDaemon(home);
    printOutput(stopped ? "Stopped." : "The daemon is not running.");
    if (stopped && home.service) {
      printNotice(`The service starts again, locked. \`${formatServiceCommand(home.service, "stop")}\` keeps it down.`);
    }
  });

  addOperatorCommand(
    root,
    "daemon",
    "run the daemon in the foreground, unlocked",
    "sp daemon --passphrase-file /run/secrets/sealpost",
  ).action((_options, command) => runInForeground(command));
}

/** A script, which has a `passphraseFile` or no terminal, is asked no questions. */
async function runInit(home: Home, passphraseFile: string | undefined): Promise<void> {
  const isInteractive = passphraseFile === undefined && process.stdin.isTTY && process.stdout.isTTY;
  // No variable of this function holds the identity, so that the watch does not retain it.
  const link = await initVault(home, passphraseFile).then(async (operator) =>
    isInteractive ? (await import("../onboarding.ts")).continueAfterInit(operator) : undefined,
  );
  if (link) return runWatch(link, undefined);
  printOutput(
    "Next: `sp add` stores a credential, `sp setup CLIENT` connects your agent, and `sp watch` shows what it asks for.",
  );
}

/** Runs the daemon as a child process, so that it has a clean environment. It exits when this process does. */
async function runInForeground(command: Command): Promise<void> {
  const { home, identity } = await authenticateOperator(command);
  const unattended = command.opts().passphraseFile !== undefined;
  const { child, alarms, locked } = await startDaemon(home, identity, {
    foreground: true,
    restored: false,
    unattended,
  });
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  printWarnings(alarms);
  printOutput(
    `The daemon is ${locked ? "locked until `sp unlock`" : "unlocked"}, as process ${child.pid}. Ctrl-C stops it.`,
  );
  const [code] = await once(child, "exit");
  process.exit(code ?? 1);
}
