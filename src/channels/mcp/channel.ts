import type { CallKind, Channel } from "../../channel-api/channel.ts";
import { listSecretBindings } from "../http/secret-bindings.ts";
import { buildConnections, listReferencedFiles } from "./build.ts";
import { listCredentialUses } from "./credential-uses.ts";
import { diffConfig } from "./diff.ts";
import { toolOperation } from "./operation.ts";
import { planToolCall } from "./plan.ts";
import { foldToolName } from "./rules.ts";
import { callSchema, connectionShape, type McpInput } from "./schema.ts";
import { suggestRule } from "./suggest.ts";
import { mcpTool } from "./tool.ts";
import type { McpAction, McpCall, McpConnection } from "./types.ts";
import { describeAction, describeScope, listWarnings } from "./view.ts";

const toolCall: CallKind<McpConnection, McpAction, McpCall> = {
  schema: callSchema,
  router: null,
  planCall: planToolCall,
  summarizeCall: ({ tool }) => tool,
  createBodyDecoder: () => undefined,
};

/** Tool calls to a third-party MCP server. */
export const mcpChannel: Channel<McpConnection, McpAction, McpInput> = {
  name: "mcp",
  usage: "mcp_call or sp call",
  toolNames: [mcpTool.listing.name],
  connectionShape,
  callKinds: [toolCall],
  operationKind: toolOperation,
  jumpHostKind: null,
  usesHostKeys: false,
  waitsFor: "execution",
  listReferencedFiles,
  buildConnections,
  listSecretBindings: ({ server }) =>
    listSecretBindings({ endpoints: server.transport === "http" ? [server.endpoint] : [] }),
  describeScope,
  diffConfig,
  listCredentialUses,
  listWarnings,
  suggestRule,
  describeAction,
  getActionDigestInput: (action) => ({ ...action, body: action.body.digest }),
  // A server's `readOnlyHint` is untrusted.
  isReadOnly: () => false,
  // A window keeps the tool, which a rule with a wildcard leaves open.
  getWindowPolicy: ({ action: { tool } }) => ({ scopes: [{ id: "tool", key: tool, description: `the tool ${tool}` }] }),
  getDenialTarget: ({ tool }) => ({ label: tool, keys: [foldToolName(tool)] }),
  loadExecutor: async (environment) => (await import("./executor.ts")).createExecutor(environment),
};
