import type { CallKind, Channel } from "../../channel-api/channel.ts";
import { hashValue } from "../../crypto/digest.ts";
import { getDenialTarget, getWindowPolicy } from "./approval.ts";
import { buildConnections } from "./build.ts";
import { listCredentialUses } from "./credential-uses.ts";
import { diffConfig } from "./diff.ts";
import { copyCall, getCopyDenialTarget, getCopyWindowPolicy } from "./files/plan.ts";
import { describeCopy } from "./files/view.ts";
import { commandOperation } from "./operation.ts";
import { formatSshTarget, planSsh } from "./plan.ts";
import { callSchema, connectionShape, type SshInput } from "./schema.ts";
import { suggestRule } from "./suggest.ts";
import { copyTool, sshTool } from "./tool.ts";
import type { CopyAction, SshAction, SshCall, SshConnection } from "./types.ts";
import { describeAction, describeScope } from "./view.ts";
import { listWarnings } from "./warnings.ts";

const execCall: CallKind<SshConnection, SshAction, SshCall> = {
  schema: callSchema,
  router: null,
  planCall: planSsh,
  summarizeCall: ({ command }) => command,
  createBodyDecoder: () => undefined,
};

/** Commands and file copies on a server, over SSH. */
export const sshChannel: Channel<SshConnection, SshAction | CopyAction, SshInput> = {
  name: "ssh",
  usage: "ssh_exec or sp ssh",
  toolNames: [sshTool.listing.name, copyTool.listing.name],
  connectionShape,
  callKinds: [execCall, copyCall],
  operationKind: commandOperation,
  jumpHostKind: {
    describeServer: (connection) => `${formatSshTarget(connection)} with key ${hashValue(connection.hostKey)}`,
  },
  usesHostKeys: false,
  waitsFor: "execution",
  listReferencedFiles: () => [],
  buildConnections,
  listSecretBindings: ({ key }) => [{ name: key, destination: null, role: "key", writable: false }],
  describeScope,
  diffConfig,
  listCredentialUses,
  listWarnings,
  suggestRule,
  describeAction: (action) => ("step" in action ? describeCopy(action) : describeAction(action)),
  getActionDigestInput: (action) => ({ ...action, body: action.body?.digest }),
  isReadOnly: (action) => "step" in action && action.step !== "put",
  getWindowPolicy: ({ action, ...plan }) =>
    "step" in action ? getCopyWindowPolicy(action) : getWindowPolicy({ ...plan, action }),
  getDenialTarget: (action) => ("step" in action ? getCopyDenialTarget(action) : getDenialTarget(action)),
  loadExecutor: async (environment) => (await import("./executor.ts")).createExecutor(environment),
};
