import { parseSecretReference, type StoreScheme } from "../../catalog/secret-reference.ts";
import { mapSecretsToConnections } from "../../catalog/secrets.ts";
import { hashBytes } from "../../crypto/digest.ts";
import type { UnlockedVault } from "../../gate/unlocked-vault.ts";
import { isMaskable } from "../../redact/maskable.ts";
import { isSetting } from "../../redact/settings.ts";
import { hasPendingWrites } from "../../vault/files.ts";
import { listSources } from "./secret-sources.ts";

/** What `sp doctor` learns without the passphrase. An agent can read it too, so it names no weak credential. */
export interface VaultHealth {
  hasPendingWrites: boolean;
  /** The stored names that no connection uses and that look like configuration. Empty while locked. */
  settings: string[];
  /** The number of other values that are too short or too common to mask. */
  unmaskedCount: number;
  /** The named layers that were applied from a file. Empty while locked. */
  layers: LayerHealth[];
  /** The kinds of store from which secrets are copied. Empty while locked. */
  stores: StoreScheme[];
}

export interface LayerHealth {
  name: string;
  path: string;
  /** The layer's file and each file that it names, with the SHA-256 of the applied text. */
  digests: [file: string, digest: string][];
}

export function getVaultHealth(vault: UnlockedVault | undefined): VaultHealth {
  const health: VaultHealth = {
    hasPendingWrites: hasPendingWrites(),
    settings: [],
    unmaskedCount: 0,
    layers: [],
    stores: [],
  };
  if (!vault) return health;
  const connectionsBySecret = mapSecretsToConnections(vault.catalog);
  for (const { name, value } of vault.contents.secrets) {
    if (!connectionsBySecret.has(name) && isSetting(name, value)) health.settings.push(name);
    else if (!isMaskable(value)) health.unmaskedCount++;
  }
  for (const { name, path, text, files } of vault.contents.catalog.layers ?? []) {
    if (path === undefined) continue;
    const texts = Object.entries({ [path]: text, ...files });
    health.layers.push({ name, path, digests: texts.map(([file, content]) => [file, hashBytes(content)]) });
  }
  const schemes = listSources(vault.catalog, vault.contents).map(([, source]) => parseSecretReference(source).scheme);
  return { ...health, stores: [...new Set(schemes)].sort() };
}
