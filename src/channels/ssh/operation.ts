import { basename } from "node:path";
import type { OperationContext, OperationKind } from "../../channel-api/channel.ts";
import { fillTemplate, listPlaceholders } from "../../host-protocol/params.ts";
import { isCommandInterpreter } from "../../host-protocol/programs.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import { buildCommandLine, createUseElevationError, DEFAULT_TIMEOUT_S, formatSshTarget } from "./plan.ts";
import { escalatesPrivilege, parseEscalation } from "./privilege.ts";
import { type CommandInput, operationShape } from "./schema.ts";
import type { CommandTemplate, SshAction, SshConnection } from "./types.ts";

/** Programs that join all their arguments and pass them to a shell. */
const ARGUMENT_JOINING_PROGRAMS = new Set(["ssh", "eval", "watch"]);

export const commandOperation: OperationKind<SshConnection, SshAction, CommandTemplate, CommandInput> = {
  key: "run",
  shape: operationShape,
  elevationConfersPrivilege: false,
  listBuiltInOperations: () => [],
  listTemplateStrings: ({ run }, { location }) =>
    run.map((text, index) => ({ slot: "argument", text, location: location.getChild("run", index) })),
  buildTemplate({ run, timeout_s }, context) {
    checkCommand(run, context);
    return { run, timeoutS: timeout_s };
  },
  planOperation(connection, { does, approval }, values) {
    const argv = does.run.map((argument) => fillTemplate(argument, values));
    if (approval !== "elevation" && escalatesPrivilege(argv)) throw createUseElevationError();
    const command = buildCommandLine(argv);
    return {
      action: { channel: "ssh", connection: connection.name, command, timeoutS: does.timeoutS ?? DEFAULT_TIMEOUT_S },
      target: formatSshTarget(connection),
      detail: command,
    };
  },
  describeTemplate: ({ run, timeoutS }) => quoteArgv(run) + (timeoutS ? ` within ${timeoutS} s` : ""),
  listWarnings: () => [],
};

/** Reports an `argv` that gains privilege without an elevation, or whose parameters could choose what code runs. */
function checkCommand(argv: string[], context: OperationContext<SshConnection>): void {
  const { connections, approval, params, location } = context;
  const escalation = parseEscalation(argv);
  const [program = "", ...args] = escalation?.command ?? argv;
  const needsElevation = connections.some(({ user }) => user === "root") || escalatesPrivilege(argv);
  const runLocation = location.getChild("run");
  const hasPatternPlaceholder = (script: string): boolean =>
    listPlaceholders(script).some((name) => "pattern" in (params[name] ?? {}));

  if (needsElevation && approval !== "elevation") {
    location.getChild("approval").addError("It runs as root, or through sudo or its like. Set approval: elevation.");
  }
  if (argv.some((argument) => argument.includes("\0"))) runLocation.addError("An argument contains a NUL. Remove it.");
  if ([argv[0] ?? "", program, escalation?.user ?? ""].some((argument) => listPlaceholders(argument).length > 0)) {
    runLocation.addError("The program and its account cannot be parameters. Define an operation for each.");
  } else if (!/^[^\s=-][^\s=]*$/.test(program)) {
    runLocation.addError(
      "Give the program as one word, and each argument as another. sudo takes only -n, -H, -k and -u here.",
    );
  } else if (needsElevation || approval === "elevation") {
    const opensShell = escalation?.tool === "su" || escalation?.tool === "sudoedit";
    if (opensShell || isCommandInterpreter(program)) {
      const name = opensShell ? escalation.tool : basename(program);
      runLocation.addError(
        `${name} can run or write anything, so it cannot be privileged. Call a helper that does one thing.`,
      );
    }
  } else if (listScriptArguments(program, args).some(hasPatternPlaceholder)) {
    runLocation.addError(
      "A parameter inside a script would become its syntax. Pass it as an argument after the script.",
    );
  }
}

/** Returns the elements of `args` that `program` evaluates as code. */
function listScriptArguments(program: string, args: string[]): string[] {
  if (ARGUMENT_JOINING_PROGRAMS.has(basename(program))) return args;
  if (!isCommandInterpreter(program)) return [];
  if (/^([gmn]?awk|sed)$/.test(basename(program))) {
    return args.filter((argument) => !argument.startsWith("-")).slice(0, 1);
  }
  return args.filter((_, index) => /^(-[a-z]*[ce]|--eval|--command)$/.test(args[index - 1] ?? ""));
}
