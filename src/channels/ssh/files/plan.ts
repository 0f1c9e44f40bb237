import type { DenialTarget, WindowPolicy } from "../../../channel-api/approval.ts";
import type { CallKind } from "../../../channel-api/channel.ts";
import type { AdmittedAction } from "../../../channel-api/types.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import type { Body } from "../../../protocol/action.ts";
import { formatSshTarget } from "../plan.ts";
import { copyCallSchema } from "../schema.ts";
import type { CopyAction, CopyCall, SshConnection } from "../types.ts";
import { foldCase, matchFileRules, normalizeRemotePath } from "./rules.ts";

export const copyCall: CallKind<SshConnection, CopyAction, CopyCall> = {
  schema: copyCallSchema,
  router: null,
  planCall: planCopy,
  summarizeCall: ({ direction, remotePath }) => formatCopy(direction, remotePath),
  createBodyDecoder: () => undefined,
};

/** The parentheses are shell syntax, so no command that a rule admits has the same text. */
export function formatCopy(step: CopyAction["step"], path: string): string {
  return `(SFTP) ${step} ${path}`;
}

/** Checks the path as it is written. The executor checks it again after the server has resolved it. */
function planCopy(connection: SshConnection, call: CopyCall, body: Body | undefined): AdmittedAction<CopyAction> {
  const { direction } = call;
  if (direction === "get" && body) throw createInvalidRequestError("A get takes no body.", "Correct it and retry.");
  const path = normalizeRemotePath(call.remotePath);
  const { rules, needsApproval } = matchFileRules(connection, direction, path);
  const [rule, ...overlappingRules] = rules.map((text) => `(SFTP) ${text}`) as typeof rules;
  const content = body ? `${body.size} bytes, SHA-256 ${body.digest}` : "0 bytes";
  return {
    action: { channel: "ssh", connection: connection.name, step: direction, path, ...(body && { body }) },
    approval: needsApproval ? "ask" : "session",
    rule,
    ...(overlappingRules.length > 0 && { overlappingRules }),
    target: formatSshTarget(connection),
    detail: formatCopy(direction, path) + (direction === "put" ? ` # ${content}` : ""),
  };
}

export function getCopyWindowPolicy({ step }: CopyAction): WindowPolicy {
  return { scopes: [{ id: "rule", description: step === "put" ? "with any content" : undefined }] };
}

export function getCopyDenialTarget({ step, path }: CopyAction): DenialTarget {
  return { label: `${step} ${path}`, keys: [formatCopy(step, foldCase(path))] };
}
