import {
  type AuthorizationServerMetadata,
  checkResourceAllowed,
  discoverAuthorizationServerMetadata,
  discoverOAuthProtectedResourceMetadata,
  extractWWWAuthenticateParams,
  type FetchLike,
  type OAuthClientInformationFull,
  type OAuthClientMetadata,
  registerClient,
} from "@modelcontextprotocol/client";
import { getRedirectUrl } from "../../../channels/http/login.ts";
import type { RemoteServer } from "../../../channels/mcp/types.ts";
import { SealpostError } from "../../../errors/errors.ts";
import { checkDiscoveredUrl } from "./guarded-fetch.ts";

/** Many services match a redirect URL exactly, including its port, so each login must use the registered one. */
export const REDIRECT_PORT = 17833;

/** RFC 6749, section 3.3. It excludes control characters, which the prompt for the scopes would print. */
const SCOPE_TOKEN = /^[!#-[\]-~]+$/;

export const CLIENT_METADATA: OAuthClientMetadata = {
  client_name: "Sealpost",
  application_type: "native",
  redirect_uris: [getRedirectUrl(REDIRECT_PORT)],
  grant_types: ["authorization_code", "refresh_token"],
  response_types: ["code"],
  token_endpoint_auth_method: "none",
};

export interface LoginService {
  metadata: AuthorizationServerMetadata;
  /** The audience of the tokens (RFC 8707). Absent if the server publishes no resource metadata. */
  resource: string | undefined;
  scope: string | undefined;
}

/** Returns the server's response to a request without a credential, whose status 401 shows that it requires one. */
export function probeServer({ endpoint, path }: RemoteServer, fetchFn: FetchLike): Promise<Response> {
  const headers = { accept: "application/json, text/event-stream", "content-type": "application/json" };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" });
  return fetchFn(endpoint.origin + path, { method: "POST", headers, body });
}

/** Returns the server's OAuth service, or undefined if it has none. Throws if the metadata is invalid or unsafe. */
export async function discoverLoginService(
  { endpoint, path }: RemoteServer,
  probeResponse: Response,
  fetchFn: FetchLike,
): Promise<LoginService | undefined> {
  const serverUrl = endpoint.origin + path;
  const { resourceMetadataUrl, scope: requiredScope } = extractWWWAuthenticateParams(probeResponse);
  const resourceMetadata = await discoverOAuthProtectedResourceMetadata(serverUrl, { resourceMetadataUrl }, fetchFn)
    // Before revision 2025-06-18, a server had no such document, and its origin was its OAuth service.
    .catch((error) => (error instanceof SealpostError ? Promise.reject(error) : undefined));
  const resource = resourceMetadata?.resource;
  if (resource && !checkResourceAllowed({ requestedResource: serverUrl, configuredResource: resource })) {
    throw createMetadataError(`asks for tokens that are meant for another server, ${resource.slice(0, 200)}`);
  }
  const issuer = resourceMetadata?.authorization_servers?.[0] ?? endpoint.origin;
  const metadata = await discoverAuthorizationServerMetadata(issuer, { fetchFn }).catch((error) => {
    throw error instanceof SealpostError ? error : createMetadataError("is invalid, or belongs to another issuer");
  });
  if (!metadata) return undefined;
  checkDiscoveredUrl(metadata.authorization_endpoint, endpoint);
  checkDiscoveredUrl(metadata.token_endpoint, endpoint);
  if (!metadata.code_challenge_methods_supported?.includes("S256")) throw createMetadataError("does not offer PKCE");
  const scopes = new Set(requiredScope?.split(" ") ?? resourceMetadata?.scopes_supported);
  if (metadata.scopes_supported?.includes("offline_access")) scopes.add("offline_access");
  return { metadata, resource, scope: [...scopes].filter((scope) => SCOPE_TOKEN.test(scope)).join(" ") || undefined };
}

/** Dynamic client registration (RFC 7591). The service may issue a client secret, although none is requested. */
export function registerOAuthClient(
  { metadata }: LoginService,
  fetchFn: FetchLike,
): Promise<OAuthClientInformationFull> {
  return registerClient(metadata.issuer, { metadata, clientMetadata: CLIENT_METADATA, fetchFn }).catch((error) => {
    if (error instanceof SealpostError) throw error;
    const message = `${metadata.issuer} did not register Sealpost: ${String(error.message).slice(0, 300)}`;
    throw new SealpostError("unreachable", message, "Register a client with the service, and give its id.");
  });
}

function createMetadataError(predicate: string): SealpostError {
  const hint = "Check the server's URL, or use a token.";
  return new SealpostError("untrusted_target", `The server's login metadata ${predicate}.`, hint);
}
