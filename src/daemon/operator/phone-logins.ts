import { hash, randomBytes } from "node:crypto";
import type { PublicKeyCredentialRequestOptionsJSON } from "@simplewebauthn/server";
import { CHALLENGE_TIMEOUT_S, type PasskeyStore, verifyAssertion } from "../../approval/passkey.ts";
import { SealpostError } from "../../errors/errors.ts";
import { createDeadline, type Deadline, hasPassed } from "../../gate/deadline.ts";
import type { UnlockedVault } from "../../gate/unlocked-vault.ts";
import { RateLimit } from "../../system/rate-limit.ts";
import type { Passkey } from "../../vault/contents.ts";

/** More than `RateLimit` admits in `CHALLENGE_TIMEOUT_S`, so a flood evicts no valid challenge. */
const MAX_CHALLENGES = 2048;
const MAX_LOGINS = 32;
const LOGIN_LIFETIME_S = 60 * 60;

export interface PhoneLogin {
  phoneId: string;
  phoneName: string;
  origin: string;
  deadline: Deadline;
}

const loginsByVault = new WeakMap<UnlockedVault, PhoneLogins>();

/** Returns the logins of `vault`. A lock discards them with it. */
export function getPhoneLogins(vault: UnlockedVault): PhoneLogins {
  return loginsByVault.getOrInsertComputed(vault, () => new PhoneLogins(vault));
}

/** The passkey logins of the remote approval page. The daemon verifies them, so the listener needs no key. */
class PhoneLogins {
  readonly #vault: UnlockedVault;
  readonly #challenges = new Map<string, Deadline>();
  readonly #challengeRateLimit = new RateLimit();
  /** By the digest of the token. */
  readonly #logins = new Map<string, PhoneLogin>();

  constructor(vault: UnlockedVault) {
    this.#vault = vault;
  }

  /** The options list no credential, so they disclose nothing about the enrolled phones. */
  createLoginOptions(origin: string): PublicKeyCredentialRequestOptionsJSON {
    if (this.#vault.contents.remote?.origin !== origin) throw createNotEnrolledError();
    this.#challengeRateLimit.countRequest();
    const challenge = randomBytes(32).toString("base64url");
    setWithEviction(this.#challenges, challenge, createDeadline(CHALLENGE_TIMEOUT_S), MAX_CHALLENGES);
    const rpId = new URL(origin).hostname;
    return { challenge, rpId, timeout: CHALLENGE_TIMEOUT_S * 1000, userVerification: "required" };
  }

  /** Consumes `challenge`, verifies the assertion in `response`, and returns the token of a new login. */
  async logIn(challenge: string, response: object): Promise<string> {
    const deadline = this.#challenges.get(challenge);
    this.#challenges.delete(challenge);
    if (!deadline || hasPassed(deadline)) {
      throw new SealpostError("expired", "That challenge was used already, or has expired.", "Log in again.");
    }
    const origin = this.#vault.contents.remote?.origin;
    if (!origin) throw createNotEnrolledError();
    const expected = { challenge, origin, relyingPartyId: new URL(origin).hostname };
    const { id: phoneId, name: phoneName = "" } = await verifyAssertion(this.createStore(), response, expected);
    const token = randomBytes(32).toString("hex");
    const login = { phoneId, phoneName, origin, deadline: createDeadline(LOGIN_LIFETIME_S) };
    setWithEviction(this.#logins, hash("sha256", token), login, MAX_LOGINS);
    return token;
  }

  /** Throws `revoked` unless `token` is that of an unexpired login of a phone that is still enrolled. */
  requireLogin(token: string): PhoneLogin {
    const login = this.#logins.get(hash("sha256", token));
    if (!login || hasPassed(login.deadline)) {
      throw new SealpostError("revoked", "This login has ended.", "A login lasts one hour, or until a lock.");
    }
    if (this.#listPhones(login.phoneId).length > 0) return login;
    throw new SealpostError("revoked", "This phone was removed.", "Enrol it again from the console.");
  }

  /** Returns the enrolled phones, or only the one with `onlyId`. */
  createStore(onlyId?: string): PasskeyStore {
    return {
      listPasskeys: () => this.#listPhones(onlyId),
      saveCounter: (phoneId, counter) =>
        this.#vault.applyChange({ event: "passkey_count", detail: phoneId }, (draft) => {
          for (const phone of draft.remote?.phones ?? []) if (phone.id === phoneId) phone.counter = counter;
        }),
    };
  }

  #listPhones(onlyId: string | undefined): Passkey[] {
    return this.#vault.contents.remote?.phones.filter(({ id }) => onlyId === undefined || id === onlyId) ?? [];
  }
}

function setWithEviction<Value>(map: Map<string, Value>, key: string, value: Value, maxSize: number): void {
  const [oldestKey] = map.set(key, value).keys();
  if (map.size > maxSize && oldestKey !== undefined) map.delete(oldestKey);
}

function createNotEnrolledError(): SealpostError {
  return new SealpostError("denied", "No phone is enrolled for that origin.", "Enrol one from the console.");
}
