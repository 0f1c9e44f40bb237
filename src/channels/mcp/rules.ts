// A rule is a tool's name, in which one `*` matches any characters.
import { createInvalidRequestError } from "../../errors/errors.ts";
import type { ToolRules } from "./types.ts";

/** The characters that the MCP specification recommends, and `/` and `:`, which servers also use. */
export const TOOL_NAME = /^[\w./:-]{1,128}$/;

export interface RuleMatch {
  approval: "session" | "ask";
  rule: string;
}

/** Returns `rule`, or throws `invalid_request`. */
export function validateRule(rule: string): string {
  if (TOOL_NAME.test(rule.replace("*", "_"))) return rule;
  throw createInvalidRequestError("This is not a tool's name.", "Write a name with at most one *, such as list_*.");
}

/** Returns the rule that admits `tool`. `deny` wins over `ask`, and `ask` over `allow`. */
export function findRule({ allow, ask, deny }: ToolRules, tool: string): RuleMatch | undefined {
  if (deny.some((rule) => matchesLoosely(rule, tool))) return undefined;
  const askRule = ask.find((rule) => matchesLoosely(rule, tool));
  if (askRule !== undefined) return { approval: "ask", rule: askRule };
  const allowRule = allow.find((rule) => matchesExactly(rule, tool));
  return allowRule === undefined ? undefined : { approval: "session", rule: allowRule };
}

/** Ignores letter case and separators, as a server may when it looks up a tool. */
export function matchesLoosely(rule: string, tool: string): boolean {
  return matchesExactly(foldToolName(rule), foldToolName(tool));
}

export function foldToolName(name: string): string {
  return name.toLowerCase().replace(/[_./:-]/g, "");
}

function matchesExactly(rule: string, tool: string): boolean {
  const index = rule.indexOf("*");
  if (index < 0) return rule === tool;
  return (
    tool.length >= rule.length - 1 && tool.startsWith(rule.slice(0, index)) && tool.endsWith(rule.slice(index + 1))
  );
}
