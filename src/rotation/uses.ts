import { getChannel } from "../catalog/channels.ts";
import type { Catalog } from "../catalog/types.ts";
import type { CredentialUse } from "../channel-api/credential-use.ts";
import { CHANNELS } from "../channels/registry.ts";
import { Secret } from "../crypto/secret.ts";

/** The secrets that one rotation replaces, by name. */
export type SecretValues = Map<string, Secret>;

export function listUses(catalog: Catalog, secretNames: string[]): CredentialUse[] {
  return [...catalog.connections.values()].flatMap((connection) =>
    getChannel(CHANNELS, connection).listCredentialUses(connection, secretNames),
  );
}

/** Some secrets are valid only as a pair. A `value` that contains both parts replaces both. */
export function splitSecretValues(catalog: Catalog, name: string, value: string): SecretValues {
  const pairs = listUses(catalog, [name]).map((use) => use.splitValue?.(value));
  const values = pairs.find((pair) => pair?.size === 2 && pair.has(name)) ?? new Map([[name, value]]);
  return new Map([...values].map(([secretName, text]) => [secretName, new Secret(text)]));
}
