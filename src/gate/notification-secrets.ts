import { listCapturedSecrets, mapSecretsToConnections } from "../catalog/secrets.ts";
import type { Catalog } from "../catalog/types.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { StoredSecret } from "../vault/contents.ts";

interface VaultState {
  catalog: Catalog;
  secrets: StoredSecret[];
}

/**
 * Throws `invalid_request` if `next` gives a notification's secret the value of one that agents can use. A pair that
 * `current` already has is accepted, so that it blocks no unrelated change.
 */
export function checkNotificationSecrets(current: VaultState, next: VaultState): void {
  const existingPairs = listSharedValuePairs(current);
  const pair = listSharedValuePairs(next).find((candidate) => !existingPairs.includes(candidate));
  if (pair === undefined) return;
  throw createInvalidRequestError(
    `The secrets ${pair} would have the same value, so an agent could forge notifications.`,
    "Nothing was changed. Store a separate credential for the notification.",
  );
}

/** Returns each pair as `NOTIFICATION_SECRET and AGENT_SECRET`. */
function listSharedValuePairs({ catalog, secrets }: VaultState): string[] {
  const notificationNames = new Set(catalog.notifications.flatMap(({ bindings }) => bindings.map(({ name }) => name)));
  if (notificationNames.size === 0) return [];
  const usedNames = listCapturedSecrets(catalog).union(mapSecretsToConnections(catalog));
  const agentSecrets = secrets.filter(({ name }) => usedNames.has(name) && !notificationNames.has(name));
  return secrets
    .filter(({ name }) => notificationNames.has(name))
    .flatMap(({ name, value }) =>
      agentSecrets.filter((secret) => secret.value === value).map((secret) => `${name} and ${secret.name}`),
    );
}
