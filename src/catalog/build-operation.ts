import type { Channel, OperationContext } from "../channel-api/channel.ts";
import type { CatalogLocation } from "../channel-api/location.ts";
import { FLEET_MEMBER_PARAM } from "../channel-api/types.ts";
import { hashValue } from "../crypto/digest.ts";
import { stringifyCanonical } from "../system/json.ts";
import { buildApprovalLimits, MAX_ELEVATION_TIMEOUT_S } from "./approval-limits.ts";
import { getChannel } from "./channels.ts";
import { formatConjunction } from "./messages.ts";
import { getDefinitionDigest, listMembers } from "./names.ts";
import { buildParams, checkPlaceholders } from "./params.ts";
import type { OperationInput } from "./schema.ts";
import type { Catalog, Operation } from "./types.ts";

/** Returns undefined if `input` is too invalid to build. `input.connection` must be in `catalog`. */
export function buildOperation(
  catalog: Catalog,
  name: string,
  input: OperationInput,
  location: CatalogLocation,
): Operation | undefined {
  const members = listMembers(catalog, input.connection);
  const [firstMember, ...otherMembers] = members;
  if (!firstMember) return undefined;
  const channel = getChannel(catalog.channels, firstMember);
  if (!checkOperationKeys(catalog.channels, channel, input, location)) return undefined;

  const previousErrorCount = location.errors.length;
  const params = buildParams(input, location.getChild("params"));
  if (catalog.fleets.has(input.connection)) {
    if (params[FLEET_MEMBER_PARAM]) {
      location
        .getChild("params", FLEET_MEMBER_PARAM)
        .addError("A fleet's operations get host by themselves. Remove it.");
    }
    params[FLEET_MEMBER_PARAM] = { enum: members.map((member) => member.name.slice(input.connection.length + 1)) };
  }
  if (location.errors.length > previousErrorCount) return undefined;

  const { summary, connection, approval, response } = input;
  const context: OperationContext = {
    connections: [firstMember, ...otherMembers],
    approval,
    declaredParamNames: Object.keys(input.params ?? {}),
    params,
    location,
  };
  checkPlaceholders(summary, channel.operationKind.listTemplateStrings(input, context), context);
  const does = channel.operationKind.buildTemplate(input, context);
  const limits = buildApprovalLimits(input);
  if (approval === "elevation" && limits.maxApprovalWindowS) {
    location.getChild("maxApprovalWindow").addError("An elevation never opens an approval window. Remove it.");
  }
  if (approval === "elevation" && (limits.approvalTimeoutS ?? 0) > MAX_ELEVATION_TIMEOUT_S) {
    location.getChild("approvalTimeout").addError("An elevation waits for at most 15m. Shorten it.");
  }
  const operation = { name, summary, connection, params, approval, response, ...limits, does };
  // The order of parameters and of enum values does not affect the digest.
  const canonicalParams = Object.entries(params).map(([paramName, spec]) =>
    stringifyCanonical([paramName, "enum" in spec ? spec.enum.toSorted() : spec]),
  );
  const digest = hashValue([
    { ...operation, params: canonicalParams.sort() },
    getDefinitionDigest(catalog, connection),
  ]);
  return { ...operation, digest, ...(catalog.fleets.has(connection) && { isFleet: true }) };
}

/** Reports the keys in `input` that belong to other channels. Returns whether the only action key is `channel`'s. */
function checkOperationKeys(
  channels: readonly Channel[],
  channel: Channel,
  input: OperationInput,
  location: CatalogLocation,
): boolean {
  const { key: expectedKey, shape } = channel.operationKind;
  const actionKeys = channels.map(({ operationKind }) => operationKind.key);
  if (actionKeys.some((key) => (input[key] !== undefined) !== (key === expectedKey))) {
    const allKeys = formatConjunction(actionKeys);
    location.addError(`Its connection is ${channel.name}, so give ${expectedKey}, and no other of ${allKeys}.`);
    return false;
  }
  for (const { operationKind } of channels) {
    for (const key of Object.keys(operationKind.shape)) {
      if (input[key] === undefined || key in shape) continue;
      location.getChild(key).addError(`It applies to ${operationKind.key} only. Remove it.`);
    }
  }
  return true;
}
