import type { BuiltConnection } from "../channel-api/channel.ts";
import type { CatalogLocation } from "../channel-api/location.ts";
import type { ConnectionIdentity } from "../channel-api/types.ts";

/**
 * Builds one connection from `input`, or one for each entry of `input.hosts`. A member inherits the keys of `input` that
 * it lacks, and its own name is the default of `nameKey`.
 */
export function buildFleet<Input extends object, C>(
  input: Input & { hosts?: Record<string, Input> },
  nameKey: keyof Input,
  identity: ConnectionIdentity,
  location: CatalogLocation,
  buildMember: (input: Input, identity: ConnectionIdentity, location: CatalogLocation) => C,
): BuiltConnection<C>[] {
  if (!input.hosts) return [{ connection: buildMember(input, identity, location), location }];
  const members = Object.entries(input.hosts);
  if (members.length === 0) location.getChild("hosts").addError("It is empty. Add a host.");
  return members.map(([memberName, overrides]) => {
    const inheritedKeys = Object.keys(input).filter((key) => !(key in overrides));
    const memberLocation = location.getChild("hosts", memberName).inheritFrom(inheritedKeys, location);
    const memberInput = { [nameKey]: memberName, ...input, ...overrides };
    const memberIdentity = { ...identity, name: `${identity.name}/${memberName}` };
    return { connection: buildMember(memberInput, memberIdentity, memberLocation), location: memberLocation };
  });
}
