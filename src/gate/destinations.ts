import { listCapturedSecrets, mapSecretsToDestinations } from "../catalog/secrets.ts";
import type { Catalog } from "../catalog/types.ts";
import type { VaultContents } from "../vault/contents.ts";

/** The entry in `StoredSecret.destinations` of a secret that an operation's `capture` may overwrite. */
export const CAPTURE_DESTINATION = "capture";

/** Adds to each secret in `draft` the destinations that `catalog` gives it, so that they outlast the connection. */
export function recordDestinations(draft: VaultContents, catalog: Catalog): void {
  const destinationsByName = mapSecretsToDestinations(catalog);
  const capturedNames = listCapturedSecrets(catalog);
  for (const secret of draft.secrets) {
    const all = new Set([...(secret.destinations ?? []), ...(destinationsByName.get(secret.name) ?? [])]);
    if (capturedNames.has(secret.name)) all.add(CAPTURE_DESTINATION);
    if (all.size > 0) secret.destinations = [...all];
  }
}
