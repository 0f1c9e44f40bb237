import type { SuggestedRule } from "../../channel-api/suggestion.ts";
import { matchesLoosely, TOOL_NAME } from "./rules.ts";
import type { McpConnection } from "./types.ts";

/** No tool is known to be a read, so the rule is always for `ask`. */
export function suggestRule(connection: McpConnection, tool: string): SuggestedRule | undefined {
  const isOperationsOnly = connection.allow.length + connection.ask.length === 0;
  if (isOperationsOnly || !TOOL_NAME.test(tool)) return undefined;
  return {
    call: { kind: "mcp", connection: connection.name, tool },
    path: ["mcp"],
    list: "ask",
    rule: tool,
    currentRules: connection.ask,
    matchesCall: ({ detail }) => matchesLoosely(tool, detail.split(" ", 1).join("")),
  };
}
