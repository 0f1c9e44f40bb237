import { HOST_METHODS } from "./host/operator-methods.ts";
import { MCP_METHODS } from "./mcp/operator-methods.ts";
import { SQL_METHODS } from "./sql/operator-methods.ts";

/** The operator methods that channels define. Most channels have none. */
export const CHANNEL_METHODS = { ...HOST_METHODS, ...MCP_METHODS, ...SQL_METHODS };
