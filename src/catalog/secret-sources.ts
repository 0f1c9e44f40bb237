// The catalog's top-level `secrets` mapping, which names the store item that each secret is copied from.
import type { CatalogLocation } from "../channel-api/location.ts";
import type { CatalogDiff } from "../channel-api/types.ts";
import { hashValue } from "../crypto/digest.ts";
import { suggestSpelling } from "./messages.ts";
import { parseSecretReference } from "./secret-reference.ts";
import { mapSecretsToConnections } from "./secrets.ts";
import type { Catalog } from "./types.ts";

/** In hex digits. Whoever edits the file chooses both parts, so they must not be able to find two pairs with one id. */
const PAIR_ID_LENGTH = 32;

/** A store item and one destination of its value. The operator confirms each new pair by itself. */
export interface SourcePair {
  /** Covers `reference` and `destination`, so it is the same on every machine. */
  id: string;
  name: string;
  reference: string;
  destination: string;
}

export function createSourcePair(name: string, reference: string, destination: string): SourcePair {
  return { id: hashValue([reference, destination]).slice(0, PAIR_ID_LENGTH), name, reference, destination };
}

/** Fills `layer.secretSources`. Reports an invalid reference, and a secret that `layer` does not use. */
export function addSecretSources(layer: Catalog, references: Record<string, string>, root: CatalogLocation): void {
  const entries = Object.entries(references);
  if (entries.length === 0) return;
  const usedNames = mapSecretsToConnections(layer);
  for (const [name, reference] of entries) {
    const location = root.getChild("secrets", name);
    location.catchError(() => parseSecretReference(reference));
    layer.secretSources.set(name, reference);
    if (usedNames.has(name)) continue;
    const suggestion = root.errors.length === 0 && suggestSpelling(name, [...usedNames.keys()]);
    location.addError(`No connection in this file uses this secret.${suggestion || " Use it, or remove this line."}`);
  }
}

export function diffSecretSources(before: Catalog, after: Catalog, diff: CatalogDiff): void {
  for (const [name, reference] of after.secretSources) {
    const previous = before.secretSources.get(name);
    if (previous === reference) continue;
    diff.notes.push(`The source of the secret ${name} is now ${reference}${previous ? `, and was ${previous}` : ""}.`);
  }
}
