import { existsSync } from "node:fs";
import { isAbsolute, resolve } from "node:path";
import { SealpostError } from "../../errors/errors.ts";
import { getDefaultHome } from "../../system/home.ts";
import { asList, asObject } from "../../system/json.ts";
import { listClients, type McpClient } from "../setup/clients.ts";
import { getEntry, readConfig } from "../setup/file.ts";
import { type CheckResult, createOkResult, createProblemResult, createWarningResult } from "./check-result.ts";

/** Checks Sealpost's entry in each client's configuration, for this user and in `project`. */
export function checkClients(homeDir: string, project: string): CheckResult[] {
  const results = listClients().flatMap((client) => {
    const projectFiles = client.projectFile ? [resolve(project, client.projectFile)] : [];
    return [...new Set([...projectFiles, client.userFile])].flatMap((path) => checkFile(client, path, homeDir) ?? []);
  });
  if (results.length > 0) return results;
  return [
    createWarningResult(
      "No MCP client is set up.",
      "Run `sp setup CLIENT`, unless your agent uses the command line alone.",
    ),
  ];
}

/** Returns undefined if the file has no Sealpost entry. */
function checkFile(client: McpClient, path: string, homeDir: string): CheckResult | undefined {
  let entry: unknown;
  try {
    entry = getEntry(client, readConfig(path));
  } catch (error) {
    if (!(error instanceof SealpostError)) throw error;
    // A file that cannot be read may have nothing to do with Sealpost.
    return createWarningResult(`${client.name} (${path}): ${error.message}`, error.hint);
  }
  if (entry === undefined) return undefined;

  const { command, args, env } = asObject(entry);
  const argv = [command, ...asList(args)].map(String);
  const validationError = validateEntry(argv, asObject(env).SEALPOST_HOME, homeDir);
  if (!validationError) return createOkResult(`${client.name} starts Sealpost (${path}).`);
  const names = getOptionValue(argv, "--with");
  const setupCommand = ["sp setup", client.name, names && `--with ${names}`, path !== client.userFile && "--project"];
  return createProblemResult(
    `${client.name} (${path}): ${validationError}`,
    `Run ${setupCommand.filter(Boolean).join(" ")}.`,
  );
}

function validateEntry(argv: string[], homeVariable: unknown, homeDir: string): string | undefined {
  const [command = "", script = ""] = argv;
  if (!argv.includes("mcp")) return "The entry does not start sp mcp.";
  if (!isAbsolute(command)) {
    return `The entry relies on PATH to find ${command}, and desktop clients have another PATH.`;
  }
  const missing = [command, script, getOptionValue(argv, "--tools") ?? ""].find(
    (file) => isAbsolute(file) && !existsSync(file),
  );
  if (missing) return `The entry names ${missing}, which does not exist.`;
  const entryHome = resolve(getOptionValue(argv, "--home") ?? String(homeVariable ?? getDefaultHome()));
  return entryHome === homeDir ? undefined : `The entry uses the home ${entryHome}, not ${homeDir}.`;
}

function getOptionValue(argv: string[], flag: string): string | undefined {
  return argv.includes(flag) ? argv[argv.indexOf(flag) + 1] : undefined;
}
