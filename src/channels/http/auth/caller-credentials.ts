// Removes the caller's own credentials from a request, so that only the endpoint's credential reaches the service.
import type { Headers } from "../../../protocol/call.ts";
import { listFieldNames, normalizeHeaderName, TRANSPORT_HEADER } from "../field-names.ts";
import { type Auth, getAuthType } from "./registry.ts";

const CREDENTIAL_HEADER = /^(authorization|cookie2?)$/;

/** Returns `headers` without credential and transport headers, sorted by name. */
export function filterHeaders(headers: Headers, auth: Auth): Headers {
  const authType = getAuthType(auth);
  const filteredHeaders: Headers = {};
  for (const name of Object.keys(headers).sort()) {
    const normalizedName = normalizeHeaderName(name);
    if (CREDENTIAL_HEADER.test(normalizedName) || TRANSPORT_HEADER.test(normalizedName)) continue;
    if (authType.isCredentialHeader?.(auth, normalizedName)) continue;
    if (normalizedName !== name && normalizedName.startsWith("content-")) continue;
    filteredHeaders[name] = headers[name] ?? "";
  }
  return filteredHeaders;
}

/** Returns `query` without the parameters that carry a credential under `auth`. All other bytes are unchanged. */
export function filterQuery(query: string, auth: Auth): string {
  const { isCredentialParameter } = getAuthType(auth);
  if (query === "" || !isCredentialParameter) return query;
  return query
    .split("&")
    .filter((pair) => !listFieldNames(pair).some((name) => isCredentialParameter(auth, name)))
    .join("&");
}
