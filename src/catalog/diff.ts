import type { Channel, ScopeView } from "../channel-api/channel.ts";
import { type CatalogDiff, FLEET_MEMBER_PARAM } from "../channel-api/types.ts";
import { describeParam, type ParamSpec } from "../host-protocol/params.ts";
import { stringifyCanonical } from "../system/json.ts";
import { escapeInvisible, formatCount } from "../system/text.ts";
import { diffApprovalLimits } from "./approval-limits.ts";
import { getChannel, getOperationChannel } from "./channels.ts";
import { diffFields, diffLists, subtractList } from "./diff-fields.ts";
import { describeNewMembers, MAX_UNSUMMARIZED_MEMBERS, mergeMemberDiffs, omitHostIdentity } from "./diff-fleet.ts";
import { diffListedNames } from "./listed.ts";
import { sortMemberNames } from "./member-pattern.ts";
import { expandNames, getFleetName } from "./names.ts";
import { diffNotifications } from "./notifications.ts";
import { diffSecretSources } from "./secret-sources.ts";
import type { Catalog, Connection, Operation } from "./types.ts";

export type { CatalogDiff };

const APPROVAL_STRICTNESS = { session: 0, ask: 1, elevation: 2 };

export function diffCatalogs(before: Catalog, after: Catalog): CatalogDiff {
  const diff = createEmptyDiff();
  const largeFleets = new Set(
    [...before.fleets, ...after.fleets].flatMap(([fleet, { length }]) =>
      length > MAX_UNSUMMARIZED_MEMBERS ? fleet : [],
    ),
  );
  const isSummarized = (name: string): boolean => name.includes("/") && largeFleets.has(getFleetName(name));
  for (const kind of ["connection", "operation", "profile", "caller"] as const) {
    for (const name of before[`${kind}s`].keys()) {
      if (!after[`${kind}s`].has(name) && !isSummarized(name)) diff.removes.push(`The ${kind} ${name} is removed.`);
    }
  }
  for (const [name, connection] of after.connections) {
    if (!isSummarized(name)) diffConnection(after.channels, before.connections.get(name), connection, diff);
  }
  for (const fleet of largeFleets) diffFleet(fleet, before, after, diff);
  for (const [name, operation] of after.operations) {
    diffOperation(after.channels, before.operations.get(name), operation, diff);
  }
  for (const [name, members] of after.profiles) {
    diffLists(`The profile ${name}`, "holds", before.profiles.get(name) ?? [], members, diff);
  }
  for (const [name, caller] of after.callers) {
    const previous = before.callers.get(name);
    const subject = `The caller ${name} (uid ${caller.uid}, with no approval prompt)`;
    if (previous) diffFields(subject, { uid: previous.uid }, { uid: caller.uid }, diff.widens);
    diffLists(subject, "uses", expandNames(before, previous?.with ?? []), expandNames(after, caller.with), diff);
  }
  diffListedNames(before, after, diff);
  diffSecretSources(before, after, diff);
  diffNotifications(before.notifications, after.notifications, diff);
  return {
    widens: diff.widens.map(escapeInvisible),
    narrows: diff.narrows.map(escapeInvisible),
    removes: diff.removes,
    notes: diff.notes.map(escapeInvisible),
  };
}

function createEmptyDiff(): CatalogDiff {
  return { widens: [], narrows: [], removes: [], notes: [] };
}

function diffFleet(fleet: string, before: Catalog, after: Catalog, diff: CatalogDiff): void {
  const getHostName = (name: string): string => name.slice(fleet.length + 1);
  const removedNames = (before.fleets.get(fleet) ?? []).filter((name) => !after.connections.has(name));
  if (removedNames.length > 0) {
    const count = formatCount(removedNames.length, "connection");
    diff.removes.push(
      `The fleet ${fleet} loses ${count}: ${sortMemberNames(removedNames).map(getHostName).join(", ")}.`,
    );
  }
  const members = sortMemberNames(after.fleets.get(fleet) ?? []).flatMap((name) => after.connections.get(name) ?? []);
  const newTargets: [hostName: string, target: string][] = [];
  const memberDiffs = members.map((member): [string, CatalogDiff] => {
    const memberDiff = createEmptyDiff();
    const previous = before.connections.get(member.name);
    if (previous?.channel === member.channel) {
      diffConnection(after.channels, previous, member, memberDiff);
    } else {
      const channel = getChannel(after.channels, member);
      newTargets.push([getHostName(member.name), channel.describeScope(member).target]);
      channel.diffConfig(undefined, omitHostIdentity(member), memberDiff);
      diffApprovalLimits(member.name, undefined, member, memberDiff);
    }
    return [getHostName(member.name), memberDiff];
  });
  if (members[0] && newTargets.length > 0) diff.widens.push(describeNewMembers(fleet, members[0], newTargets));
  mergeMemberDiffs(
    fleet,
    members.map(({ name }) => getHostName(name)),
    memberDiffs,
    diff,
  );
}

function diffConnection(
  channels: readonly Channel[],
  before: Connection | undefined,
  after: Connection,
  diff: CatalogDiff,
): void {
  if (before?.digest === after.digest) return;
  const { name, purpose } = after;
  const channel = getChannel(channels, after);
  const scope = channel.describeScope(after);
  const previousSentenceCount = countSentences(diff);
  const comparable = before?.channel === after.channel ? before : undefined;
  if (comparable) diffFields(name, { purpose: comparable.purpose }, { purpose }, diff.notes);
  else diff.widens.push(`${name} is a new ${channel.name} connection to ${scope.target}: ${purpose}`);
  channel.diffConfig(comparable, after, diff);
  diffApprovalLimits(name, comparable, after, diff);
  // The digest differs although no field does, so a jump host has changed.
  if (countSentences(diff) === previousSentenceCount) {
    diff.widens.push(`${name} goes through a connection that has changed.`);
  }
  const suggestion = before && suggestRename(name, getChannel(channels, before).describeScope(before), scope);
  if (suggestion) diff.notes.push(suggestion);
}

function diffOperation(
  channels: readonly Channel[],
  before: Operation | undefined,
  after: Operation,
  diff: CatalogDiff,
): void {
  if (before?.digest === after.digest) return;
  const { name, approval } = after;
  const describeAction = (operation: Operation): string =>
    getOperationChannel(channels, operation).operationKind.describeTemplate(operation.does);
  const getFields = (operation: Operation): object => ({
    connection: operation.connection,
    ...operation.response,
    action: describeAction(operation),
  });
  if (!before) {
    const params = Object.entries(after.params).map(([param, spec]) => {
      const selectsHosts = after.isFleet && param === FLEET_MEMBER_PARAM;
      return ` ${param} is ${selectsHosts ? "one or more of the fleet's hosts" : describeParam(spec)}.`;
    });
    const heading = `${name} is a new operation on ${after.connection}, with approval: ${approval}.`;
    diff.widens.push(`${heading} It does ${describeAction(after)}.${params.join("")}`);
    diffFields(name, undefined, { capture: after.response?.capture }, diff.widens);
    diffApprovalLimits(name, undefined, after, diff);
    return;
  }
  const previousSentenceCount = countSentences(diff);
  const isStricter = APPROVAL_STRICTNESS[approval] > APPROVAL_STRICTNESS[before.approval];
  const gainsPrivilege =
    approval === "elevation" && getOperationChannel(channels, after).operationKind.elevationConfersPrivilege;
  const approvalSentences = isStricter && !gainsPrivilege ? diff.narrows : diff.widens;
  diffFields(name, { approval: before.approval }, { approval }, approvalSentences);
  diffApprovalLimits(name, before, after, diff);
  diffFields(name, { summary: before.summary }, { summary: after.summary }, diff.notes);
  diffFields(name, getFields(before), getFields(after), diff.widens);
  for (const param of new Set([...Object.keys(before.params), ...Object.keys(after.params)])) {
    diffParam(`${name}'s parameter ${param}`, before.params[param], after.params[param], diff);
  }
  if (countSentences(diff) === previousSentenceCount) {
    diff.notes.push(`${name} changes with its connection, ${after.connection}.`);
  }
  if (before.connection !== after.connection || describeAction(before) !== describeAction(after)) {
    diff.notes.push(`${name} now does something else. People approve it by its name: consider a new one.`);
  }
}

function diffParam(
  subject: string,
  before: ParamSpec | undefined,
  after: ParamSpec | undefined,
  diff: CatalogDiff,
): void {
  if (!after) {
    diff.narrows.push(`${subject} is removed.`);
  } else if (before && "enum" in before && "enum" in after) {
    diffLists(subject, "takes", before.enum, after.enum, diff);
  } else if (stringifyCanonical(before) !== stringifyCanonical(after)) {
    const areRanges = before && "integer" in before && "integer" in after;
    const isSubrange = areRanges && after.integer.min >= before.integer.min && after.integer.max <= before.integer.max;
    const suffix = before ? `, and was ${describeParam(before)}` : "";
    (isSubrange ? diff.narrows : diff.widens).push(`${subject} is now ${describeParam(after)}${suffix}.`);
  }
}

/** Returns a note if `name` would mislead an approver: it reaches a new address, or has gained write rules. */
function suggestRename(name: string, before: ScopeView, after: ScopeView): string | undefined {
  const renameHint = "People approve it by its name: consider a new name";
  const newAddresses = subtractList(after.addresses, before.addresses);
  if (newAddresses.length > 0)
    return `${name} now leads to ${newAddresses.join(", ")}. ${renameHint} for the new target.`;
  if (before.hasWriteRules || !after.hasWriteRules) return undefined;
  const renamed = name.replace(/(?<=^|[-_])(read-?only|read|ro)(?=$|[-_])/, "write");
  return `${name} could only read, and can now write. ${renameHint}, such as ${renamed === name ? `${name}-write` : renamed}.`;
}

function countSentences({ widens, narrows, notes }: CatalogDiff): number {
  return widens.length + narrows.length + notes.length;
}
