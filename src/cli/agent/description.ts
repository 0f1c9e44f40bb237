import type { ConnectionDescription, ListedEntry, SessionDescription } from "../../catalog/describe.ts";
import { formatRuleLines } from "../../catalog/messages.ts";
import type { Scope } from "../../channel-api/types.ts";

export function formatDescription({ connections, operations, listed = [], hint }: SessionDescription): string {
  const blocks = [
    ...connections.map((connection) => [
      `${connection.name}: ${connection.purpose}`,
      ...formatConnectionLines(connection),
    ]),
    ...operations.map(({ name, summary, approval, params }) => [
      `${name}: ${summary}`,
      `approval: ${approval}`,
      ...Object.entries(params).map(([param, type]) => `${param}: ${type}`),
    ]),
  ];
  if (listed.length > 0) blocks.push(["Listed, and not granted yet:", ...listed.map(formatListedEntry)]);
  if (hint) blocks.push([hint]);
  if (blocks.length === 0) return "The catalog has none of these names.";
  return blocks.map((lines) => lines.join("\n  ")).join("\n\n");
}

function formatListedEntry(entry: ListedEntry): string {
  if (entry.kind === "profile") return `${entry.name} (profile): ${entry.members.join(", ")}`;
  if (entry.kind === "operation") return `${entry.name} (operation): ${entry.summary}`;
  return `${entry.name} (${entry.channel}): ${entry.purpose}`;
}

function formatConnectionLines(connection: ConnectionDescription): string[] {
  const formatRules = (scope: Scope): string[] => formatRuleLines(scope).map((line) => `  ${line}`);
  if (connection.channel === "mcp") {
    const toolLines = connection.tools.flatMap(({ name, description, inputSchema, approval }) => [
      `  ${approval === "ask" ? "ask  " : "allow"} ${name}: ${description.replace(/\s+/g, " ").trim()}`,
      `        ${JSON.stringify({ ...inputSchema, $schema: undefined })}`,
    ]);
    return [`mcp ${connection.target}`, ...toolLines];
  }
  if (connection.channel === "sql") return [connection.target, ...formatRules(connection), ...connection.usage];
  if (connection.channel === "http") {
    return connection.endpoints.flatMap((endpoint) => [endpoint.url, ...formatRules(endpoint)]);
  }
  return [
    `${connection.channel} ${connection.target}`,
    ...(connection.channel === "ssh" ? formatRules(connection) : []),
    ...(connection.channel === "ssh" && connection.filters
      ? ["filters, for use after |", ...formatRules({ allow: connection.filters, ask: [] })]
      : []),
    ...(connection.channel === "ssh" && connection.files
      ? ["files, with sp cp", ...formatRules(connection.files)]
      : []),
  ];
}
