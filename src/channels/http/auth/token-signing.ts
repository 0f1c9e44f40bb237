import type { Secret } from "../../../crypto/secret.ts";
import type { OutgoingRequest } from "../transfer.ts";
import { type SigningContext, setCredentialHeader } from "./auth-type.ts";
import type { TokenSource } from "./token-cache.ts";

/** Sets a token from `source` as the bearer credential of `request`. Synchronous if the token is cached. */
export function signWithToken(
  request: OutgoingRequest,
  { secrets, tokenCache }: SigningContext,
  source: TokenSource,
): Secret[] | Promise<Secret[]> {
  const setToken = (token: Secret): Secret[] => {
    secrets.maskSecret(token);
    return setCredentialHeader(request, "authorization", "Bearer ", token);
  };
  const token = tokenCache.getToken(source, secrets);
  return token instanceof Promise ? token.then(setToken) : setToken(token);
}
