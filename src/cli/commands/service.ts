import type { Command } from "commander";
import { addCommand, getCommandHome } from "../root.ts";

const OPERATOR_HELP = "as root: the user whose vault it is (default: the user who ran sudo)";

export function registerServiceCommands(root: Command): void {
  const service = addCommand(root, "service", "run the daemon as a dedicated system user", "sp service install");

  addCommand(
    service,
    "install",
    "move the vault to a system service, which starts locked; repeat it to upgrade",
    "sp service install",
  )
    .option("--operator <user>", OPERATOR_HELP)
    .action((_options, command) => runServiceAction("install", command));

  addCommand(service, "remove", "move the vault and the log back, and remove the service", "sp service remove")
    .option("--operator <user>", OPERATOR_HELP)
    .action((_options, command) => runServiceAction("remove", command));
}

async function runServiceAction(action: "install" | "remove", command: Command): Promise<void> {
  const { resolveOperator, runWithSudo } = await import("../service/accounts.ts");
  const { operator, home } = command.optsWithGlobals();
  if (process.getuid?.() !== 0) {
    const user = operator ?? String(process.getuid?.());
    return runWithSudo(["--home", getCommandHome(command).named, "service", action, "--operator", user]);
  }
  const installer = await import("../service/install.ts");
  await installer[`${action}Service`](
    resolveOperator(operator ?? process.env.SUDO_UID),
    home || process.env.SEALPOST_HOME,
  );
}
