import type { OperationKind } from "../../channel-api/channel.ts";
import { createBody } from "../../protocol/body.ts";
import { stringifyCanonical } from "../../system/json.ts";
import { fillJsonTemplate, listStrings } from "../http/operation.ts";
import { buildToolAction } from "./plan.ts";
import { operationShape } from "./schema.ts";
import type { McpAction, McpConnection, McpTemplate } from "./types.ts";

/** An operation that wraps one tool, with fixed or typed arguments. */
export const toolOperation: OperationKind<McpConnection, McpAction, McpTemplate, McpTemplate> = {
  key: "call",
  shape: operationShape,
  elevationConfersPrivilege: false,
  listBuiltInOperations: () => [],
  listTemplateStrings: ({ call }, { location }) =>
    listStrings(call.arguments, "json", location.getChild("call", "arguments")),
  buildTemplate: ({ call }) => ({ call }),
  planOperation: (connection, { does: { call } }, values) =>
    buildToolAction(connection, call.tool, createBody(Buffer.from(fillJsonTemplate(call.arguments ?? {}, values)))),
  describeTemplate: ({ call }) => `${call.tool} ${stringifyCanonical(call.arguments ?? {})}`,
  listWarnings: () => [],
};
