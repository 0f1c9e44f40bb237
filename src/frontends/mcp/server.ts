import {
  type CallToolResult,
  PROTOCOL_VERSION_META_KEY,
  ProtocolError,
  ProtocolErrorCode,
  Server,
  UnsupportedProtocolVersionError,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { version } from "../../../package.json";
import { AgentClient } from "../../client/agent.ts";
import { McpFrontend } from "./frontend.ts";
import { AGENT_INSTRUCTIONS } from "./instructions.ts";
import { ToolDispatcher } from "./tool-dispatcher.ts";
import { ToolList } from "./tool-list.ts";
import { StdioTransport } from "./transport.ts";
import { readTypedTools } from "./typed-tools.ts";

/** Serves MCP on standard input and output until the input ends. It starts and lists its tools without the daemon. */
export function serveMcp(socketPath: string, names: string[] | undefined, toolsFile: string | undefined): void {
  const client = new AgentClient(socketPath, { frontend: "mcp", names });
  const tools = new ToolList(readTypedTools(toolsFile));
  const dispatcher = new ToolDispatcher(tools, new McpFrontend(client, () => names && tools.refreshSchemas(client)));
  /** True once the client has completed the handshake, which only revisions before 2026-07-28 have. */
  let isLegacySession = false;
  serveStdio(
    ({ era }) => {
      const server = createServer(tools, dispatcher);
      server.oninitialized = () => {
        isLegacySession = era === "legacy";
      };
      return server;
    },
    { transport: new StdioTransport((message) => isLegacySession && dispatcher.interceptMessage(message)) },
  );
  // The default action of these signals would skip the `exit` listener that removes incomplete `save_to` files.
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.once(signal, () => process.exit(0));
}

function createServer(tools: ToolList, dispatcher: ToolDispatcher): Server {
  const server = new Server(
    { name: "sealpost", version },
    { capabilities: { tools: { listChanged: true } }, instructions: AGENT_INSTRUCTIONS },
  );
  // The notification fails only if the client has disconnected.
  tools.onChange = () => void server.sendToolListChanged().catch(() => {});
  server.setRequestHandler("tools/list", () => ({ tools: tools.listings }));
  // With `setRequestHandler`, the SDK validates each request twice more and each result once, which adds 25% per call.
  server.fallbackRequestHandler = async ({ method, params }, { mcpReq }): Promise<CallToolResult> => {
    if (method !== "tools/call") throw new ProtocolError(ProtocolErrorCode.MethodNotFound, "Method not found");
    assertRevision(mcpReq.envelope, server.getNegotiatedProtocolVersion());
    return dispatcher.handleRequest(params, mcpReq.signal);
  };
  return server;
}

/** Throws if `envelope` names a revision other than `negotiated`. The SDK checks only the first request's revision. */
function assertRevision(envelope: Record<string, unknown> | undefined, negotiated: string | undefined): void {
  const requested = envelope?.[PROTOCOL_VERSION_META_KEY];
  if (typeof requested !== "string" || negotiated === undefined || requested === negotiated) return;
  throw new UnsupportedProtocolVersionError({ supported: [negotiated], requested });
}
