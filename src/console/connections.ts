import { DEFAULT_LAYER } from "../catalog/layers.ts";
import { getFleetName, listMembers } from "../catalog/names.ts";
import { parseCatalog } from "../catalog/parse.ts";
import type { ApprovalMode, Connection } from "../catalog/types.ts";
import { CHANNELS } from "../channels/registry.ts";
import type { OperatorClient } from "../client/operator.ts";
import { buildGrantView } from "../gate/views.ts";
import type { GrantView } from "../protocol/views.ts";

/** A connection, or a whole fleet. */
export interface ConnectionView extends GrantView {
  channel?: Connection["channel"];
  /** Absent for the default layer. */
  layer?: string;
  /** `set_at` is absent if the secret is not stored. */
  secrets: { name: string; set_at?: string }[];
  operations: { name: string; approval: ApprovalMode }[];
}

export async function fetchConnectionViews(daemon: OperatorClient): Promise<ConnectionView[]> {
  const [source, secrets] = await Promise.all([daemon.call("catalog"), daemon.call("listSecrets")]);
  const catalog = parseCatalog(source, CHANNELS);
  const views = new Map<string, ConnectionView>();
  for (const name of new Set([...catalog.connections.keys()].map(getFleetName).sort())) {
    const channel = listMembers(catalog, name)[0]?.channel;
    const layerName = catalog.connectionLayers.get(name);
    const layer = layerName === DEFAULT_LAYER ? undefined : layerName;
    views.set(name, { ...buildGrantView(catalog, name), channel, layer, secrets: [], operations: [] });
  }
  for (const { name, set_at, used_by } of secrets) {
    for (const user of new Set(used_by.map(getFleetName))) views.get(user)?.secrets.push({ name, set_at });
  }
  for (const { name, connection, approval } of catalog.operations.values()) {
    views.get(getFleetName(connection))?.operations.push({ name, approval });
  }
  return [...views.values()];
}
