import { Command } from "commander";
import { version } from "../../package.json";
import { type ErrorDetails, getSystemCode } from "../errors/errors.ts";
import { type Home, resolveHome } from "../system/home.ts";
import { printError } from "./output.ts";

const HOME_OPTION = ["--home <dir>", "the state directory (default: SEALPOST_HOME, or ~/.sealpost)"] as const;

export function createRoot(): Command {
  const root = new Command("sp")
    .description("Lets AI agents act on real systems without ever holding a credential.")
    .version(version)
    .option(...HOME_OPTION)
    .showHelpAfterError("Add --help for the options and an example.");
  // Otherwise `--version` counts anywhere: in the command of `sp run`, or as the start of a reason.
  return root.enablePositionalOptions();
}

/** Adds a command. Every command's help has an example. */
export function addCommand(
  parent: Command,
  usage: string,
  description: string,
  ...examples: [string, ...string[]]
): Command {
  const lines = examples.map((example) => `  ${example}`).join("\n");
  return parent
    .command(usage)
    .description(description)
    .option(...HOME_OPTION)
    .addHelpText("after", `\nExample:\n${lines}`);
}

export function getCommandHome(command: Command): Home {
  return resolveHome(command.optsWithGlobals().home);
}

export async function runRoot(root: Command): Promise<void> {
  // EPIPE from a reader such as `head` is not an error.
  process.stdout.on("error", (error) => process.exit(getSystemCode(error) === "EPIPE" ? 0 : 1));
  try {
    await root.parseAsync();
  } catch (error) {
    printError(toErrorDetails(error));
    process.exit(1);
  }
}

/**
 * Each bundle has its own copy of the error class, so it is recognised by shape. The message of any other error is
 * dropped, because it could contain a secret.
 */
export function toErrorDetails(error: unknown): ErrorDetails {
  if (error instanceof Error && "hint" in error) return error as Error & ErrorDetails;
  const cause = getSystemCode(error) ?? (error instanceof Error ? error.name : "unknown");
  return {
    code: "invalid_request",
    message: `The command failed (${cause}).`,
    hint: "Check the arguments, then run `sp doctor`.",
  };
}
