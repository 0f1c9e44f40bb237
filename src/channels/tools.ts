import type { ToolDefinition } from "../channel-api/tool.ts";
import { httpTool } from "./http/tool.ts";
import { mcpTool } from "./mcp/tool.ts";
import { sqlTool } from "./sql/tool.ts";
import { copyTool, sshTool } from "./ssh/tool.ts";

/** The channels' MCP tools, in listing order. A list of its own keeps the channels' schemas out of the MCP server. */
export const CHANNEL_TOOLS: ToolDefinition[] = [httpTool, sshTool, copyTool, sqlTool, mcpTool];
