import type { BaseConnection, Scope } from "../../channel-api/types.ts";
import type { Body } from "../../protocol/action.ts";
import type { Endpoint } from "../http/types.ts";

/** A server that speaks Streamable HTTP. */
export interface RemoteServer {
  transport: "http";
  /** The origin, credential and trust. It has no rules. */
  endpoint: Endpoint;
  /** The path and query of the server's URL. */
  path: string;
}

/** A server that runs on this machine, in a sandbox, and speaks stdio. */
export interface LocalServer {
  transport: "stdio";
  command: string[];
  env: Record<string, string>;
  /** The host paths that its sandbox can read in addition to its package. */
  readPaths: string[];
}

export type McpServer = RemoteServer | LocalServer;

export interface PinnedTool {
  name: string;
  description: string;
  inputSchema: Record<string, unknown>;
  /** The hash of the input schema as the server sent it, before masking. */
  schemaDigest: string;
}

/** The definitions of all tools of one server, as the vault stores them. */
export interface ToolPin {
  /** The `getServerAddress` of the server that listed `tools`. The pin is void for any other. */
  address: string;
  tools: PinnedTool[];
}

export interface ToolRules extends Scope {
  deny: string[];
}

export interface McpConnection extends BaseConnection, ToolRules {
  channel: "mcp";
  server: McpServer;
  timeoutS: number;
  /** Undefined until the definitions are pinned, and in a catalog that was parsed outside the daemon. */
  pinnedTools?: PinnedTool[];
}

/** The call's body is the JSON object of the tool's arguments. */
export interface McpCall {
  kind: "mcp";
  connection: string;
  tool: string;
}

export interface McpAction {
  channel: "mcp";
  connection: string;
  tool: string;
  /** The arguments: a JSON object in UTF-8, all of it in `head`. */
  body: Body;
}

export interface McpTemplate {
  call: { tool: string; arguments?: Record<string, unknown> };
}

export interface ToolDescription extends Omit<PinnedTool, "schemaDigest"> {
  approval: "session" | "ask";
}

declare module "../../channel-api/types.ts" {
  interface ConnectionTypes {
    mcp: McpConnection;
  }
  interface ScopeDescriptionTypes {
    mcp: { target: string; tools: ToolDescription[] };
  }
  interface ActionTemplateTypes {
    mcp: McpTemplate;
  }
}

declare module "../../protocol/call.ts" {
  interface CallTypes {
    mcp: McpCall;
  }
}

declare module "../../protocol/action.ts" {
  interface ActionTypes {
    mcp: McpAction;
  }
}
