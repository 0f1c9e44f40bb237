import { hashValue } from "../crypto/digest.ts";
import type { Catalog, Connection } from "./types.ts";

/** A name as the catalog writes it: of a connection, a fleet's member, an operation, a profile or a caller. */
export const NAME_PATTERN = /^[A-Za-z0-9][\w.-]{0,63}$/;
/** `name` or `fleet/member`. The first part's length limit includes the suffix of a built-in operation. */
const QUALIFIED_NAME = /^[A-Za-z0-9][\w.-]{0,69}(\/[A-Za-z0-9][\w.-]{0,63})?$/;

const fleetDigestCache = new WeakMap<string[], string>();

export function isName(text: string): boolean {
  return QUALIFIED_NAME.test(text);
}

/** Replaces each profile by its members. Other names are unchanged, even if undefined. */
export function expandNames(catalog: Catalog, names: string[]): string[] {
  return [...new Set(names.flatMap((name) => catalog.profiles.get(name) ?? [name]))];
}

/** Returns the digest of a connection, a fleet, a fleet's member or an operation. */
export function getDefinitionDigest(
  catalog: Pick<Catalog, "connections" | "fleets" | "operations">,
  name: string,
): string | undefined {
  const members = catalog.fleets.get(name);
  if (!members) return (catalog.connections.get(name) ?? catalog.operations.get(name))?.digest;
  const digest =
    fleetDigestCache.get(members) ?? hashValue(members.map((member) => getDefinitionDigest(catalog, member)).sort());
  fleetDigestCache.set(members, digest);
  return digest;
}

/** Returns the connections that `name` refers to: a fleet's members, or the one connection. */
export function listMembers(catalog: Pick<Catalog, "connections" | "fleets">, name: string): Connection[] {
  return (catalog.fleets.get(name) ?? [name]).flatMap((member) => catalog.connections.get(member) ?? []);
}

/** Returns the name of the built-in operation that reads the facts of a host connection or fleet. */
export function getFactsOperationName(connection: string): string {
  return `${getFleetName(connection).replace(/\W/g, "_")}_facts`;
}

/** Returns the fleet of the member `name`, or any other `name` unchanged. */
export function getFleetName(name: string): string {
  const slashIndex = name.indexOf("/");
  return slashIndex < 0 ? name : name.slice(0, slashIndex);
}
