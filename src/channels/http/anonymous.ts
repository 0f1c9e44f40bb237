import type { Endpoint } from "./types.ts";

const anonymousEndpoints = new WeakMap<Endpoint, Endpoint>();

/**
 * Returns the copy of `endpoint` that serves its `anonymous` rules. It has no credential or client certificate, and
 * follows no redirect, which could leave a sandbox's `--pass` hosts. It is cached, because pools are keyed by endpoint.
 */
export function getAnonymousEndpoint(endpoint: Endpoint): Endpoint {
  return anonymousEndpoints.getOrInsertComputed(endpoint, () => ({
    ...endpoint,
    auth: { type: "none" },
    clientCertificate: undefined,
    follow: [],
  }));
}
