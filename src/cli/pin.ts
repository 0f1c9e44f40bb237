// Pins the tool definitions of MCP servers, for `sp pin`, `sp apply` and `sp add mcp`.
import pLimit from "p-limit";
import type { ToolReview } from "../channels/mcp/operator-methods.ts";
import type { PinnedTool } from "../channels/mcp/types.ts";
import type { OperatorClient } from "../client/operator.ts";
import { SealpostError } from "../errors/errors.ts";
import { isObject, stringifyCanonical } from "../system/json.ts";
import { escapeInvisible, formatCount } from "../system/text.ts";
import { printOutput, printWarnings } from "./output.ts";
import { requireConfirmation } from "./questions.ts";
import { installServerPackage, removeUnusedPackages } from "./server-package/install.ts";

const MAX_CONCURRENT_SERVERS = 8;

interface PinOptions {
  yes?: boolean;
  reinstall?: boolean;
}

/**
 * Fetches the tools of the connections in `names`, by default all, and pins what has changed. A change to an existing
 * pin needs a confirmation. A server that fails gets a warning. Returns whether none failed.
 */
export async function pinTools(daemon: OperatorClient, options: PinOptions, names?: string[]): Promise<boolean> {
  const connections = await daemon.call("listMcpConnections");
  removeUnusedPackages(
    daemon.home,
    connections.flatMap(({ command }) => (command ? [command] : [])),
  );
  // Connections with one command share a package.
  const limitInstallation = pLimit(1);
  const fetchReview = async (name: string): Promise<ToolReview> => {
    const command = connections.find((connection) => connection.name === name)?.command;
    if (command && (await limitInstallation(installServerPackage, daemon.home, command, options.reinstall === true))) {
      printOutput(`Copied the package of ${name} into ${daemon.home.dir}.`);
    }
    return daemon.call("fetchMcpTools", { name });
  };
  const results = await pLimit(MAX_CONCURRENT_SERVERS).map(
    names ?? connections.map(({ name }) => name),
    async (name) => ({
      name,
      review: await fetchReview(name).catch(returnSealpostError),
    }),
  );
  for (const { name, review } of results) {
    if (review instanceof SealpostError) {
      const message = escapeInvisible(
        review.code === "invalid_request" ? `${review.message} ${review.hint}` : review.message,
      );
      printWarnings([`The tools of ${name} could not be fetched. ${message} Fix that, then run \`sp pin ${name}\`.`]);
    } else {
      await confirmAndPin(daemon, name, review, options);
    }
  }
  return !results.some(({ review }) => review instanceof SealpostError);
}

function returnSealpostError(error: unknown): SealpostError {
  if (error instanceof SealpostError && error.code !== "locked") return error;
  throw error;
}

async function confirmAndPin(
  daemon: OperatorClient,
  name: string,
  review: ToolReview,
  options: { yes?: boolean },
): Promise<void> {
  const { address, liveTools, pinnedTools, usedNames, unknownNames } = review;
  printWarnings(unknownNames.map((tool) => `${name} names the tool ${tool}, which its server does not list.`));
  const findTool = (tools: PinnedTool[] | undefined, toolName: string): PinnedTool | undefined =>
    tools?.find((tool) => tool.name === toolName);
  const changes = usedNames.flatMap((tool) => diffTool(findTool(pinnedTools, tool), findTool(liveTools, tool)));
  if (pinnedTools && changes.length === 0) return printOutput(`The tools of ${name} are unchanged.`);
  if (pinnedTools) {
    printOutput([`The server of ${name} has changed its tools:`, ...changes.map(escapeInvisible)].join("\n  "));
    await requireConfirmation(`Let agents read and use these definitions of ${name}?`, options);
  }
  await daemon.call("pinMcpTools", { name, pin: { address, tools: liveTools } });
  printOutput(`Pinned ${formatCount(liveTools.length, "tool")} of ${name}, ${usedNames.length} in use.`);
}

/** Returns a heading and one line for each value that differs, or nothing if the definitions are equal. */
function diffTool(before: PinnedTool | undefined, after: PinnedTool | undefined): string[] {
  if (!after) return before ? [`${before.name} (removed)`] : [];
  const [linesBefore, linesAfter] = [
    new Set(before && listDefinitionLines(before)),
    new Set(listDefinitionLines(after)),
  ];
  const lines = [
    ...[...linesBefore.difference(linesAfter)].map((line) => `  - ${line}`),
    ...[...linesAfter.difference(linesBefore)].map((line) => `  + ${line}`),
  ];
  if (lines.length === 0 && before?.schemaDigest !== after.schemaDigest) lines.push("  A masked value has changed.");
  return lines.length > 0 ? [before ? after.name : `${after.name} (new)`, ...lines] : [];
}

function listDefinitionLines({ description, inputSchema }: PinnedTool): string[] {
  const listLines = (path: string, value: unknown): string[] =>
    isObject(value) && Object.keys(value).length > 0
      ? Object.entries(value).flatMap(([key, child]) =>
          listLines(`${path}.${/^[\w$-]+$/.test(key) ? key : JSON.stringify(key)}`, child),
        )
      : [`${path}: ${stringifyCanonical(value)}`];
  return [...listLines("description", description), ...listLines("schema", inputSchema)];
}
