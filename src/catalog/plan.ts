import type { Channel } from "../channel-api/channel.ts";
import { FLEET_MEMBER_PARAM } from "../channel-api/types.ts";
import { createInvalidRequestError, SealpostError } from "../errors/errors.ts";
import { checkParams, fillTemplate } from "../host-protocol/params.ts";
import type { Body } from "../protocol/action.ts";
import type { ActionCall, ChannelCall, OperationCall } from "../protocol/call.ts";
import { escapeInvisible } from "../system/text.ts";
import { getCallKind, getChannel } from "./channels.ts";
import { formatList } from "./messages.ts";
import { listMembers } from "./names.ts";
import { planOverFleet } from "./plan-fleet.ts";
import type { Catalog, Connection, Plan } from "./types.ts";

/** Returns the canonical action for `call`, or throws its refusal. The gate checks grants and an elevation's fields. */
export function planCall(catalog: Catalog, call: ActionCall, body?: Body): Plan {
  return planOverFleet(catalog, call, (singleCall) => planSingleCall(catalog, singleCall, body));
}

function planSingleCall(catalog: Catalog, call: ActionCall, body?: Body): Plan {
  if (call.kind === "operation") return planOperation(catalog, call);
  const { channel, callKind } = getCallKind(catalog.channels, call);
  const connection = catalog.connections.get(call.connection ?? "");
  if (connection?.channel !== channel.name) throw createUnusableNameError(catalog, call.connection ?? "");
  return { name: connection.name, channel, ...callKind.planCall(connection, call, omitEmptyBody(body)) };
}

/** `planCall` for a `call` that names no connection. The channel's router selects one among `names`. */
export function planProxiedCall(catalog: Catalog, names: string[], call: ChannelCall, body?: Body): Plan {
  const { channel, callKind } = getCallKind(catalog.channels, call);
  const candidates = listCandidates(catalog, channel, names);
  const connection = callKind.router?.selectConnection(candidates, call, omitEmptyBody(body));
  return planCall(catalog, { ...call, connection: connection?.name ?? "" }, body);
}

/** Returns the connection among `names` whose target a `call` without a name addresses, if exactly one does. */
export function findProxiedName(catalog: Catalog, names: string[], call: ChannelCall): string | undefined {
  const { channel, callKind } = getCallKind(catalog.channels, call);
  const [match, ...otherMatches] = listCandidates(catalog, channel, names).filter((connection) =>
    callKind.router?.matchesTarget(connection, call),
  );
  return otherMatches.length === 0 ? match?.name : undefined;
}

/** An operation needs no rule: its definition is its scope. */
function planOperation(catalog: Catalog, call: OperationCall): Plan {
  const operation = catalog.operations.get(call.operation);
  if (!operation) throw createUnusableNameError(catalog, call.operation);
  const { name, approval, response } = operation;
  const params = checkParams(operation.params, call.params);
  const isFleet = catalog.fleets.has(operation.connection);
  const connection = catalog.connections.get(
    isFleet ? `${operation.connection}/${params[FLEET_MEMBER_PARAM]}` : operation.connection,
  );
  if (!connection) throw createInvalidRequestError(`${name} does not fit its connection.`, "Apply the catalog again.");
  const channel = getChannel(catalog.channels, connection);
  return {
    name,
    channel,
    approval,
    rule: name,
    summary: fillTemplate(operation.summary, params),
    params,
    ...(response && { response }),
    ...channel.operationKind.planOperation(connection, operation, params),
  };
}

function listCandidates(catalog: Catalog, channel: Channel, names: string[]): Connection[] {
  return names.flatMap((name) => listMembers(catalog, name)).filter((member) => member.channel === channel.name);
}

function omitEmptyBody(body: Body | undefined): Body | undefined {
  return body?.size === 0 ? undefined : body;
}

/** The refusal of a call whose `name` is undefined, or is defined as another kind of entry. */
function createUnusableNameError(catalog: Catalog, name: string): SealpostError {
  const connection = catalog.connections.get(name);
  if (connection) {
    const message = `${name} is a connection of the ${connection.channel} channel.`;
    return createInvalidRequestError(message, `Use it through ${getChannel(catalog.channels, connection).usage}.`);
  }
  const members = catalog.fleets.get(name);
  if (members) {
    const hint = `Use ${name}/* for every host, or name one of its members: ${formatList(members)}.`;
    return createInvalidRequestError(`${name} is a fleet.`, hint);
  }
  if (catalog.operations.has(name)) {
    return createInvalidRequestError(`${name} is an operation.`, "Use it through run_operation or sp op.");
  }
  return new SealpostError(
    "not_granted",
    `${escapeInvisible(name.slice(0, 140))} is not granted to this session.`,
    "Do not retry. Use describe to see what is, or ask your user.",
  );
}
