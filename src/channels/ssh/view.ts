import { formatRuleLines } from "../../catalog/messages.ts";
import type { ApprovalView, ScopeView } from "../../channel-api/channel.ts";
import { formatSshTarget } from "./plan.ts";
import type { SshAction, SshConnection } from "./types.ts";

export function describeScope(connection: SshConnection): ScopeView {
  const target = formatSshTarget(connection);
  const { files, filters } = connection;
  return {
    target,
    addresses: [target],
    // A command rule does not show whether the command writes.
    hasWriteRules: [...(files?.allow ?? []), ...(files?.ask ?? [])].some((rule) => rule.startsWith("put ")),
    targetLines: [target],
    ruleLines: [
      ...formatRuleLines(connection),
      ...(filters ?? []).map((filter) => `allow | ${filter}`),
      ...(files ? formatRuleLines(files, " (files)") : []),
    ],
    description: { target, allow: connection.allow, ask: connection.ask, deny: connection.deny, filters, files },
  };
}

export function describeAction({ body }: SshAction): ApprovalView {
  return { headers: undefined, body, notes: [], url: undefined };
}
