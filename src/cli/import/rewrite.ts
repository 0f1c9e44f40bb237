// Removes moved servers from an MCP client's configuration.
import { mkdirSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import type { OperatorClient } from "../../client/operator.ts";
import type { Secret } from "../../crypto/secret.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { getDefaultHome } from "../../system/home.ts";
import { asList, asObject } from "../../system/json.ts";
import { encryptWithPassphrase } from "../../vault/identity.ts";
import { printNotice, printOutput } from "../output.ts";
import { listClients } from "../setup/clients.ts";
import { getEntry, readConfig, writeConfig } from "../setup/file.ts";
import type { ConfigFormat } from "../setup/format.ts";
import { configureClient } from "../setup/setup.ts";
import { listServers, type ServerEntry } from "./servers.ts";

/** Returns `text` without `servers`. Throws unless exactly those were removed. */
export function removeServers(format: ConfigFormat, text: string, servers: ServerEntry[]): string {
  const [, bom, body = ""] = /^(\uFEFF?)(.*)$/s.exec(text) ?? [];
  const edited = servers.reduce((result, { path }) => format.remove(result, ...path), body);
  const listPaths = (entries: ServerEntry[]): string[] => entries.map(({ path }) => JSON.stringify(path));
  const expectedPaths = new Set(listPaths(listServers(format.parse(body)))).difference(new Set(listPaths(servers)));
  const actualPaths = new Set(listPaths(listServers(format.parse(edited))));
  if (actualPaths.symmetricDifference(expectedPaths).size === 0) return bom + edited;
  throw createInvalidRequestError(
    "The file is written in a form that cannot be edited safely.",
    "Remove the servers manually.",
  );
}

/** Saves a copy of the file at `path` that is encrypted with `passphrase`, and then removes `servers` from the file. */
export async function rewriteConfig(
  { home }: OperatorClient,
  passphrase: Secret,
  { path, format }: { path: string; format: ConfigFormat },
  servers: ServerEntry[],
): Promise<string> {
  // Read again, because the client may have saved it during the questions.
  const original = readConfig(path);
  const edited = removeServers(format, original, servers);
  const directory = join(home.service ? getDefaultHome() : home.dir, "imports");
  const copyPath = join(directory, `${new Date().toISOString().replaceAll(":", "")}-${basename(path)}.age`);
  mkdirSync(directory, { recursive: true, mode: 0o700 });
  writeFileSync(copyPath, await encryptWithPassphrase(passphrase, original), { mode: 0o600, flag: "wx", flush: true });
  writeConfig(path, edited);
  printOutput(`Rewrote ${path}. The original, encrypted with your passphrase, is ${copyPath}`);
  return edited;
}

/** Adds `names` to Sealpost's entry in the file at `path`, if that is a known client's file. */
export async function addNamesToClient(daemon: OperatorClient, path: string, names: string[]): Promise<void> {
  const client = listClients().find(({ userFile, projectFile }) =>
    [userFile, projectFile].some((file) => file !== undefined && resolve(file) === resolve(path)),
  );
  if (!client) return printNotice(`To list their tools in a client: sp setup CLIENT --with ${names.join(",")}`);
  const entry = getEntry(client, readConfig(path));
  const args = asList(asObject(entry).args).map(String);
  if (entry && !args.includes("--with"))
    return printNotice(`Restart ${client.title}. It calls their tools with mcp_call.`);
  const currentNames = entry ? (args[args.indexOf("--with") + 1] ?? "").split(",") : [];
  const options = { with: [...currentNames, ...names], project: resolve(client.userFile) !== resolve(path) };
  await configureClient(daemon.home, client.name, options, (allNames) => daemon.call("tools", { names: allNames }));
}
