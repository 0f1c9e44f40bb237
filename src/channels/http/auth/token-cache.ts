import type { ScopedSecrets, SharedService } from "../../../channel-api/executor.ts";
import type { Secret } from "../../../crypto/secret.ts";
import type { Token } from "./token-response.ts";

/** A token is renewed this many seconds before it expires, or at half its lifetime if that is later. */
const RENEWAL_MARGIN_S = 60;

/** How an auth type exchanges stored secrets for a short-lived token. */
export interface TokenSource {
  /** The cache key, by its JSON text. Endpoints with an equal `config` share a token. */
  config: object;
  secretName?: string;
  /** The cache passes this secret to `obtainToken`, and replaces it with the token's `nextRefreshToken`. */
  refreshTokenName?: string;
  obtainToken(refreshToken: Secret | undefined): Promise<Token>;
}

interface CacheEntry {
  token: Secret;
  renewAt: number;
  /** The stored values that `token` was obtained with. The entry is stale once either is rotated. */
  secret: Secret | undefined;
  refreshToken: Secret | undefined;
}

export class TokenCache implements SharedService {
  #entries = new Map<string, CacheEntry>();
  /** These two maps survive `reset`: a refresh token is single-use, and losing its successor forces a new login. */
  readonly #renewals = new Map<string, { key: string; token: Promise<Secret> }>();
  readonly #unsavedSuccessors = new Map<string, { usedValue: string; successor: Secret }>();

  /** Returns a cached token synchronously, or else a promise of a new one. */
  getToken(source: TokenSource, secrets: ScopedSecrets): Secret | Promise<Secret> {
    const key = JSON.stringify(source.config);
    const entry = this.#entries.get(key);
    const secret = getOptionalSecret(secrets, source.secretName);
    const refreshToken = getOptionalSecret(secrets, source.refreshTokenName);
    if (entry && Date.now() < entry.renewAt && entry.secret === secret && entry.refreshToken === refreshToken) {
      return entry.token;
    }
    // Two connections may share a refresh token, so renewals that use it are serialized.
    const mutexKey = source.refreshTokenName ?? key;
    const renewal = this.#renewals.get(mutexKey);
    const retry = (): Secret | Promise<Secret> => this.getToken(source, secrets);
    if (renewal) return renewal.key === key ? renewal.token : renewal.token.then(retry, retry);
    const token = this.#renewToken(source, key, secrets).finally(() => this.#renewals.delete(mutexKey));
    this.#renewals.set(mutexKey, { key, token });
    return token;
  }

  /** Removes `token` after the service rejected it, so that the next call obtains a new one. */
  invalidate(token: Secret): void {
    for (const [key, entry] of this.#entries) if (entry.token === token) this.#entries.delete(key);
  }

  reset(): void {
    this.#entries = new Map();
  }

  async #renewToken(source: TokenSource, key: string, secrets: ScopedSecrets): Promise<Secret> {
    // Read before the request, so that a token that arrives after `reset` goes into the discarded map.
    const entries = this.#entries;
    const secret = getOptionalSecret(secrets, source.secretName);
    const { value, lifetimeS } = await this.#obtainToken(source, secrets);
    const refreshToken = getOptionalSecret(secrets, source.refreshTokenName);
    const usableS = Math.max(lifetimeS / 2, lifetimeS - RENEWAL_MARGIN_S);
    // A registry has one key for each repository, so expired entries would accumulate.
    for (const [otherKey, { renewAt }] of entries) if (renewAt <= Date.now()) entries.delete(otherKey);
    entries.set(key, { token: value, renewAt: Date.now() + usableS * 1000, secret, refreshToken });
    return value;
  }

  async #obtainToken(source: TokenSource, secrets: ScopedSecrets): Promise<Token> {
    const name = source.refreshTokenName;
    if (!name) return source.obtainToken(undefined);
    await this.#saveSuccessor(name, secrets);
    const refreshToken = secrets.getSecret(name);
    const token = await source.obtainToken(refreshToken);
    if (token.nextRefreshToken) {
      this.#unsavedSuccessors.set(name, { usedValue: refreshToken.reveal(), successor: token.nextRefreshToken });
    }
    await this.#saveSuccessor(name, secrets);
    return token;
  }

  /** Stores the pending successor of refresh token `name`. If that fails, as after a lock, the next renewal retries. */
  async #saveSuccessor(name: string, secrets: ScopedSecrets): Promise<void> {
    const pending = this.#unsavedSuccessors.get(name);
    if (!pending) return;
    secrets.maskSecret(pending.successor);
    // The stored value differs if the operator has logged in again.
    if (secrets.getSecret(name).reveal() === pending.usedValue) await secrets.saveSecret(name, pending.successor);
    this.#unsavedSuccessors.delete(name);
  }
}

function getOptionalSecret(secrets: ScopedSecrets, name: string | undefined): Secret | undefined {
  return name === undefined ? undefined : secrets.getSecret(name);
}
