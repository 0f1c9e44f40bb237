import type { CatalogLocation } from "../channel-api/location.ts";
import { getToolName } from "./describe.ts";
import { getFleetName } from "./names.ts";
import type { CatalogInput } from "./schema.ts";
import { listCapturedSecrets, mapSecretsToConnections } from "./secrets.ts";
import type { Catalog } from "./types.ts";

/** A layer that was built in isolation, so that its operations and jump hosts cannot name another's connections. */
export interface BuiltLayer {
  name: string;
  input: CatalogInput;
  root: CatalogLocation;
  /** Lacks profiles and callers, which may name the entries of any layer. */
  catalog: Catalog;
}

/** Copies the entries of each of `layers` into `merged`. Reports each name and secret that is in two layers. */
export function mergeLayers(merged: Catalog, layers: BuiltLayer[]): void {
  if (layers.length > 1) reportConflicts(layers);
  for (const { name: layerName, catalog } of layers) {
    for (const [name, connection] of catalog.connections) {
      merged.connections.set(name, connection);
      merged.connectionLayers.set(getFleetName(name), layerName);
    }
    for (const [name, members] of catalog.fleets) merged.fleets.set(name, members);
    for (const [name, operation] of catalog.operations) merged.operations.set(name, operation);
    for (const [name, reference] of catalog.secretSources) merged.secretSources.set(name, reference);
    merged.notifications.push(...catalog.notifications);
  }
}

function reportConflicts(layers: BuiltLayer[]): void {
  const owners = new Map<string, string>();
  for (const { name: layerName, input, root, catalog } of layers) {
    /** Returns false, and reports at `path`, if another layer has `subject`. */
    const claimSubject = (subject: string, path: string[], fix = "Rename or remove one."): boolean => {
      const owner = owners.getOrInsert(subject, layerName);
      if (owner === layerName) return true;
      root.getChild(...path).addError(`The ${subject} is in two layers, ${owner} and ${layerName}. ${fix}`);
      return false;
    };
    for (const section of ["connections", "profiles"] as const) {
      for (const name of Object.keys(input[section] ?? {})) claimSubject(`name ${name}`, [section, name]);
    }
    for (const name of catalog.operations.keys()) {
      const path = ["operations", name];
      if (claimSubject(`name ${name}`, path)) claimSubject(`tool name ${getToolName(name, catalog.channels)}`, path);
    }
    for (const name of Object.keys(input.callers ?? {})) claimSubject(`caller ${name}`, ["callers", name]);

    // With another layer's secret, a connection could repeat that layer's connection with wider rules.
    const connectionNames = mapSecretsToConnections(catalog);
    for (const name of listCapturedSecrets(catalog).union(connectionNames)) {
      const [user] = connectionNames.get(name) ?? [];
      const path = user && catalog.connections.has(user) ? ["connections", getFleetName(user)] : [];
      claimSubject(`secret ${name}`, path, "Give each layer a secret of its own.");
    }
  }
}
