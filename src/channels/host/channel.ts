import { diffFields, getSettings } from "../../catalog/diff-fields.ts";
import { buildFleet } from "../../catalog/fleet.ts";
import { RULE_WINDOW_POLICY } from "../../channel-api/approval.ts";
import type { Channel } from "../../channel-api/channel.ts";
import { buildHostConnection } from "./build.ts";
import { orderOperation } from "./operation.ts";
import { connectionShape, type HostInput } from "./schema.ts";
import type { HostAction, HostConnection } from "./types.ts";

/** Signed orders to a server that runs `sp-host`. */
export const hostChannel: Channel<HostConnection, HostAction, HostInput> = {
  name: "host",
  usage: "its operations",
  toolNames: [],
  connectionShape,
  callKinds: [],
  operationKind: orderOperation,
  jumpHostKind: null,
  usesHostKeys: true,
  waitsFor: "host",
  listReferencedFiles: () => [],
  buildConnections: ({ host }, { identity, location }) =>
    buildFleet(host, "name", identity, location.getChild("host"), buildHostConnection),
  listSecretBindings: () => [],
  describeScope: ({ hostName }) => ({
    target: hostName,
    addresses: [hostName],
    hasWriteRules: false,
    targetLines: [`host ${hostName}, through operations only`],
    ruleLines: [],
    description: { target: hostName },
  }),
  diffConfig: (before, after, diff) =>
    diffFields(after.name, before && getSettings(before), getSettings(after), diff.widens),
  listCredentialUses: () => [],
  listWarnings: () => [],
  suggestRule: () => undefined,
  describeAction: () => ({
    headers: undefined,
    body: undefined,
    notes: ["Once published, an order cannot be recalled."],
    url: undefined,
  }),
  getActionDigestInput: (action) => action,
  isReadOnly: () => false,
  getWindowPolicy: () => RULE_WINDOW_POLICY,
  getDenialTarget: ({ order }) => ({ label: order, keys: [order] }),
  loadExecutor: async (environment) => (await import("./executor.ts")).createExecutor(environment),
};
