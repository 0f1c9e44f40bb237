import type { SecretBinding } from "../../channel-api/types.ts";
import { hashValue } from "../../crypto/digest.ts";
import type { AuthSecretBinding } from "./auth/auth-type.ts";
import { getAuthType } from "./auth/registry.ts";
import type { Endpoint, HttpConnection } from "./types.ts";

/** Each call lists its bindings, and a destination includes the hash of a CA bundle. */
const destinationCache = new WeakMap<Endpoint, string>();

export function listSecretBindings({ endpoints }: Pick<HttpConnection, "endpoints">): SecretBinding[] {
  return endpoints.flatMap((endpoint) => {
    const destination = destinationCache.getOrInsertComputed(endpoint, getEndpointDestination);
    return listEndpointBindings(endpoint).map(({ name, role, writable = false }) => ({
      name,
      destination,
      role,
      writable,
    }));
  });
}

/** Returns the secrets of the endpoint's `auth` and of its client certificate. */
export function listEndpointBindings({ auth, clientCertificate }: Endpoint): AuthSecretBinding[] {
  const bindings = getAuthType(auth).listSecretBindings(auth);
  if (!clientCertificate) return bindings;
  const { certificate, key } = clientCertificate;
  return [...bindings, { name: certificate, role: "certificate" }, { name: key, role: "key" }];
}

export function listEndpointSecrets(endpoint: Endpoint): string[] {
  return listEndpointBindings(endpoint).map(({ name }) => name);
}

/** Describes every party that receives or can read the endpoint's secrets. Vaults store this text. */
export function getEndpointDestination({ origin, ca, proxy, auth }: Endpoint): string {
  const parts = [origin];
  if (ca) parts.push(`trusting CA ${hashValue(ca)}`);
  if (proxy) parts.push(`through ${proxy}`);
  const tokenService = getAuthType(auth).describeTokenService?.(auth);
  if (tokenService) parts.push(tokenService);
  return parts.join(" ");
}
