import type { Description } from "./describe.ts";

/** What `sp run` must know about its connections before it starts the command. It contains no rule. */
export interface ProxyTargets {
  /** Endpoints with a git rule come first, because SSH remotes are rewritten to the first origin of their host. */
  urls: string[];
  /** The environment variables that receive a placeholder. */
  placeholders: string[];
  /** The connections with `api: kubernetes`. Absent if there is none. */
  clusters?: { name: string; url: string }[];
  /** The names of the PostgreSQL connections that have a rule. Absent if there is none. */
  databases?: string[];
}

/** Whether a run can start before its grant. `unlisted` does not distinguish an unlisted name from an unknown one. */
export type GrantPreview = { state: "granted" } | { state: "unlisted" } | { state: "listed"; targets: ProxyTargets };

export function listProxyTargets(description: Description): ProxyTargets {
  const connections = description.connections.filter((connection) => "endpoints" in connection);
  const endpoints = connections.flatMap((connection) => connection.endpoints);
  const gitEndpoints = endpoints.filter(({ allow, ask }) => /git-(upload|receive)-pack/.test(`${allow} ${ask}`));
  const clusters = connections.flatMap(({ name, endpoints: [endpoint] }) =>
    endpoint && "api" in endpoint && endpoint.api === "kubernetes" ? [{ name, url: endpoint.url }] : [],
  );
  const databases = description.connections.flatMap((connection) =>
    "usage" in connection &&
    connection.target.startsWith("postgres:") &&
    connection.allow.length + connection.ask.length > 0
      ? [connection.name]
      : [],
  );
  return {
    ...(databases.length > 0 && { databases }),
    ...(clusters.length > 0 && { clusters }),
    urls: [...new Set([...gitEndpoints, ...endpoints].map(({ url }) => url))],
    placeholders: connections.flatMap(({ env }) => env),
  };
}
