import type { Command } from "commander";
import { addCommand } from "../root.ts";
import { EXIT_CODES } from "./output.ts";

/**
 * Adds a command whose usage errors exit with the refusal code, because exit code 1 could be mistaken for the remote
 * command's.
 */
export function addAgentCommand(...args: Parameters<typeof addCommand>): Command {
  return addCommand(...args).exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT_CODES.refused));
}

/**
 * For a `command` that takes `ownArgumentCount` arguments followed by another program's argv: rejects a help flag in
 * that argv unless `--` precedes it. Otherwise `sp ssh api df -h` would print this program's help and exit with 0.
 */
export function requireDoubleDash(command: Command, ownArgumentCount: number): void {
  command.showHelpAfterError("The command to run goes after --. Add --help for the options and an example.");
  command.on("beforeHelp", () => {
    const index = command.args.findIndex((argument) => argument === "-h" || argument === "--help");
    if (index > ownArgumentCount) command.error(`error: '${command.args[index]}' may be meant for the command to run`);
  });
}
