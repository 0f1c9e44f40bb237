// Every change to a secret's value goes through this file, which moves the previous value into `VaultContents.history`.
import type { Secret } from "../crypto/secret.ts";
import type { PreviousSecret, StoredSecret, VaultContents } from "./contents.ts";

/** The history keeps this many obtained values for each name. Values that the operator stored are never dropped. */
export const MAX_OBTAINED_VERSIONS = 20;

/** Returns the previous values of `name`, the most recently replaced first. Version 1 is at index 0. */
export function listVersions({ history = [] }: VaultContents, name: string): PreviousSecret[] {
  return history.filter((entry) => entry.name === name).reverse();
}

/**
 * Stores a value from the operator. With `fresh`, the operator entered it and the next apply may send it anywhere, so
 * it inherits no destination. Otherwise it succeeds the current value, as in a rotation, and inherits its destinations.
 */
export function putSecret(draft: VaultContents, name: string, value: Secret, fresh: boolean): void {
  const current = findSecret(draft, name);
  const destinations = fresh && current?.value !== value.reveal() ? undefined : current?.destinations;
  const source = fresh ? undefined : current?.source;
  replaceSecret(draft, { name, value: value.reveal(), setAt: Date.now(), fresh, destinations, source });
}

/** Stores a value from the store item `source`. It inherits destinations only from a value of the same item. */
export function putSyncedSecret(draft: VaultContents, name: string, value: Secret, source: string): void {
  const current = findSecret(draft, name);
  const destinations = current?.source === source ? current.destinations : undefined;
  replaceSecret(draft, { name, value: value.reveal(), setAt: Date.now(), fresh: false, destinations, source });
}

/** Stores a value from a capture or a token refresh, which an agent's call can cause. */
export function putObtainedSecret(draft: VaultContents, name: string, value: Secret): void {
  // Marking an operator's value as obtained would let later captures drop it from the history.
  if (findSecret(draft, name)?.value === value.reveal()) return;
  replaceSecret(draft, { ...createSuccessor(draft, name, value.reveal()), obtained: true });
}

/** Keeps a `value` that never became current. It gets the highest version, so it is not the default of a restore. */
export function archiveUnusedValue(draft: VaultContents, name: string, value: string): void {
  if (listVersions(draft, name).some((entry) => entry.value === value)) return;
  draft.history = [{ ...createSuccessor(draft, name, value), replacedAt: Date.now() }, ...(draft.history ?? [])];
}

/** Moves the current and retired values of `name` into the history. */
export function removeSecret(draft: VaultContents, name: string): void {
  for (const retired of draft.retired) if (retired.name === name) archiveUnusedValue(draft, name, retired.value);
  draft.retired = draft.retired.filter((retired) => retired.name !== name);
  const current = findSecret(draft, name);
  if (current) archiveSecret(draft, current);
  draft.secrets = draft.secrets.filter((secret) => secret !== current);
}

/** Makes `version`, an element of `draft.history`, current. The value that it replaces becomes version 1. */
export function restoreVersion(draft: VaultContents, version: PreviousSecret): void {
  const { name, value, setAt, fresh, destinations, source } = version;
  draft.history = draft.history?.filter((entry) => entry !== version);
  draft.retired = draft.retired.filter((retired) => retired.name !== name || retired.value !== value);
  replaceSecret(draft, { name, value, setAt, fresh, destinations, source });
}

/** Returns a copy of `backup` whose history also has each value of `replaced` that `backup` lacks. */
export function mergeHistory(backup: VaultContents, replaced: VaultContents): VaultContents {
  const source = structuredClone(replaced);
  for (const { name } of [...source.secrets, ...source.retired]) removeSecret(source, name);
  const getKey = ({ name, value }: { name: string; value: string }): string => `${name} ${value}`;
  const presentKeys = new Set([...backup.secrets, ...(backup.history ?? [])].map(getKey));
  const missing = (source.history ?? []).filter((entry) => !presentKeys.has(getKey(entry)));
  return missing.length === 0 ? backup : { ...backup, history: [...(backup.history ?? []), ...missing] };
}

export function findSecret({ secrets }: VaultContents, name: string): StoredSecret | undefined {
  return secrets.find((secret) => secret.name === name);
}

function createSuccessor(draft: VaultContents, name: string, value: string): StoredSecret {
  const { destinations, source } = findSecret(draft, name) ?? {};
  return { name, value, setAt: Date.now(), fresh: false, destinations, source };
}

function replaceSecret(draft: VaultContents, replacement: StoredSecret): void {
  const current = findSecret(draft, replacement.name);
  if (current?.value === replacement.value) replacement.next = current.next;
  else if (current)
    archiveSecret(draft, current.next === replacement.value ? { ...current, next: undefined } : current);
  draft.secrets = [...draft.secrets.filter((secret) => secret !== current), replacement];
}

function archiveSecret(draft: VaultContents, { next, ...secret }: StoredSecret): void {
  if (next !== undefined) archiveUnusedValue(draft, secret.name, next);
  draft.history = [...(draft.history ?? []), { ...secret, replacedAt: Date.now() }];
  const obtained = listVersions(draft, secret.name).filter((entry) => entry.obtained);
  const evicted = new Set(obtained.slice(MAX_OBTAINED_VERSIONS));
  draft.history = draft.history.filter((entry) => !evicted.has(entry));
}
