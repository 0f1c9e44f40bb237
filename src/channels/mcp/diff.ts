import { diffFields, diffRules, type GetOverlap, getSettings } from "../../catalog/diff-fields.ts";
import type { CatalogDiff } from "../../channel-api/types.ts";
import { hashValue } from "../../crypto/digest.ts";
import { getServerAddress } from "./build.ts";
import { matchesLoosely } from "./rules.ts";
import type { McpConnection } from "./types.ts";

export function diffConfig(before: McpConnection | undefined, after: McpConnection, diff: CatalogDiff): void {
  const { name } = after;
  diffFields(name, before && getServerSettings(before), getServerSettings(after), diff.widens);
  diffRules(name, before, after, getRuleOverlap, diff);
  if (before) diffFields(name, { timeout_s: before.timeoutS }, { timeout_s: after.timeoutS }, diff.notes);
}

function getServerSettings({ server, delegates }: McpConnection): object {
  if (server.transport === "stdio") {
    return getSettings({ command: getServerAddress(server), with: delegates, env: server.env, read: server.readPaths });
  }
  const { auth, ca, private: isPrivate, proxy } = server.endpoint;
  return getSettings({ url: getServerAddress(server), auth, ca: ca && hashValue(ca), private: isPrivate, proxy });
}

function getRuleOverlap(allowRule: string, askRule: string): ReturnType<GetOverlap> {
  if (allowRule === askRule || allowRule === "*") return "all";
  const bothHaveWildcards = allowRule.includes("*") && askRule.includes("*");
  return bothHaveWildcards || matchesLoosely(askRule, allowRule) || matchesLoosely(allowRule, askRule)
    ? "some"
    : "none";
}
