import type { Tool } from "@modelcontextprotocol/server";
import type { ConnectionTool } from "../../catalog/describe.ts";
import {
  createAnnotations,
  createListing,
  createStringProperty,
  MAX_BYTES_PROPERTY,
  parseObjectArgument,
  type ToolArguments,
  type ToolDefinition,
  type ToolRequest,
} from "../../channel-api/tool.ts";

export const mcpTool: ToolDefinition = {
  listing: createListing({
    name: "mcp_call",
    description: "Calls a tool of another MCP server through a named connection. `describe` lists its tools.",
    properties: {
      connection: createStringProperty("A connection's name"),
      tool: createStringProperty("The tool's name"),
      arguments: { type: "object", description: "The tool's arguments" },
      max_bytes: MAX_BYTES_PROPERTY,
    },
    required: ["connection", "tool"],
  }),
  buildRequest: (args) => ({
    ...buildToolRequest(args.connection, args.tool, parseObjectArgument(args, "arguments") ?? {}),
    output: { maxBytes: args.max_bytes },
  }),
};

/** Returns a server's tool as a tool of Sealpost's own MCP server. */
export function buildConnectionTool({ connection, tool, ...listing }: ConnectionTool): ToolDefinition {
  return {
    listing: { ...listing, annotations: createAnnotations(tool, "external") } as Tool,
    takesRawArguments: true,
    buildRequest: (args) => buildToolRequest(connection, tool, args),
  };
}

function buildToolRequest(connection: unknown, tool: unknown, args: ToolArguments): ToolRequest {
  return { call: { kind: "mcp", connection, tool }, body: Buffer.from(JSON.stringify(args)) };
}
