import { diffRules } from "../../../catalog/diff-fields.ts";
import type { CatalogDiff } from "../../../channel-api/types.ts";
import { diffConfig } from "../diff.ts";
import type { HttpConnection } from "../types.ts";
import { getEndpointUrl } from "../view.ts";
import { getKubernetesEndpoint } from "./plan.ts";
import { getKubernetesRuleOverlap } from "./rules.ts";

/** Extends `diffConfig`, which compares only `METHOD /path` rules, to connections with Kubernetes rules. */
export function diffConnection(before: HttpConnection | undefined, after: HttpConnection, diff: CatalogDiff): void {
  diffConfig(before && omitKubernetesRules(before), omitKubernetesRules(after), diff);
  const endpoint = getKubernetesEndpoint(after);
  if (!endpoint) return;
  const url = getEndpointUrl(endpoint);
  const previous = before?.endpoints.find((other) => other.api === "kubernetes" && getEndpointUrl(other) === url);
  diffRules(`${after.name} at ${url}`, previous, endpoint, getKubernetesRuleOverlap, diff);
}

function omitKubernetesRules(connection: HttpConnection): HttpConnection {
  const endpoint = getKubernetesEndpoint(connection);
  return endpoint ? { ...connection, endpoints: [{ ...endpoint, allow: [], ask: [], deny: undefined }] } : connection;
}
