import { resolve } from "node:path";
import { buildRules } from "../../catalog/build-fields.ts";
import type { BuildContext, BuiltConnection } from "../../channel-api/channel.ts";
import type { CatalogLocation } from "../../channel-api/location.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import { buildEndpoint, listReferencedFiles as listEndpointFiles, parseSecureUrl } from "../http/build.ts";
import { DEFAULT_TIMEOUT_S } from "./limits.ts";
import { validateRule } from "./rules.ts";
import type { McpInput } from "./schema.ts";
import type { McpConnection, McpServer, RemoteServer, ToolPin } from "./types.ts";

const REMOTE_KEYS = ["auth", "ca", "private", "insecure", "proxy"] as const;
const LOCAL_KEYS = ["with", "env", "read"] as const;

export function listReferencedFiles({ mcp: { url, ca } }: McpInput): string[] {
  return url === undefined ? [] : listEndpointFiles({ http: { url, ca } });
}

export function buildConnections(
  { mcp: input }: McpInput,
  { identity, files, location, pin }: BuildContext,
): BuiltConnection<McpConnection>[] {
  const serverLocation = location.getChild("mcp");
  const server = buildServer(input, files, serverLocation);
  if (!server) return [];
  const toolPin = pin as ToolPin | undefined;
  const connection: McpConnection = {
    ...identity,
    channel: "mcp",
    server,
    ...(input.with?.length && { delegates: [...new Set(input.with)] }),
    allow: buildRules(input.allow, validateRule, serverLocation.getChild("allow")),
    ask: buildRules(input.ask, validateRule, serverLocation.getChild("ask")),
    deny: buildRules(input.deny, validateRule, serverLocation.getChild("deny")),
    timeoutS: input.timeout_s ?? DEFAULT_TIMEOUT_S,
    pinnedTools: toolPin?.address === getServerAddress(server) ? toolPin.tools : undefined,
  };
  return [{ connection, location }];
}

/** Returns the text that identifies `server`, for the operator and for its pin. */
export function getServerAddress(server: McpServer): string {
  return server.transport === "http" ? server.endpoint.origin + server.path : quoteArgv(server.command);
}

/** Returns the name of `server` for agents and the audit log. It omits a path, query or argument, which may hold a key. */
export function getServerTarget(server: McpServer): string {
  return server.transport === "http" ? server.endpoint.origin : "local";
}

function buildServer(
  input: McpInput["mcp"],
  files: BuildContext["files"],
  location: CatalogLocation,
): McpServer | undefined {
  const { url, command, env = {}, read = [] } = input;
  if ((url === undefined) === (command === undefined))
    return void location.addError("Give exactly one of url and command.");
  for (const key of (command ? REMOTE_KEYS : LOCAL_KEYS).filter((candidate) => input[candidate] !== undefined)) {
    location.getChild(key).addError(`It applies only beside ${command ? "url" : "command"}. Remove ${key}.`);
  }
  if (!command) return buildRemoteServer(input, files, location);
  return { transport: "stdio", command, env, readPaths: read.map((path) => resolve(path)) };
}

export function buildRemoteServer(
  { url: urlText = "", auth, ca, private: isPrivate, insecure, proxy }: McpInput["mcp"],
  files: BuildContext["files"],
  location: CatalogLocation,
): RemoteServer | undefined {
  const url = parseSecureUrl(urlText, { insecure }, location.getChild("url"));
  if (!url) return undefined;
  // `path` auth inserts its secret after the endpoint's own path.
  const baseUrl = !Array.isArray(auth) && auth?.type === "path" ? url.origin + url.pathname : url.origin;
  const endpoint = buildEndpoint({ url: baseUrl, auth, ca, private: isPrivate, insecure, proxy }, files, location);
  return endpoint && { transport: "http", endpoint, path: url.pathname + url.search };
}
