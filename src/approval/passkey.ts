// A passkey proof is a WebAuthn assertion whose challenge is a hash of one request digest and a nonce.
//
// It shows that an enrolled authenticator verified its user for that digest, on a page of the expected origin. An
// auditor can verify it from the decision record. It cannot show what the page displayed: an authenticator shows
// nothing of the request.
import { hash, randomBytes } from "node:crypto";
import type {
  AuthenticationResponseJSON,
  PublicKeyCredentialCreationOptionsJSON,
  PublicKeyCredentialRequestOptionsJSON,
  RegistrationResponseJSON,
} from "@simplewebauthn/server";
import { SealpostError } from "../errors/errors.ts";
import type { Passkey } from "../vault/contents.ts";
import { type Approver, type Authenticator, formatApproverName } from "./authenticator.ts";

/** Every port of localhost shares this id, so only the origin distinguishes the console from an agent's own page. */
const LOCAL_RELYING_PARTY_ID = "localhost";
/** The minimum that WebAuthn recommends for a ceremony, during which the operator may have to fetch a device. */
export const CHALLENGE_TIMEOUT_S = 300;

export interface PasskeyStore {
  listPasskeys(): Passkey[];
  saveCounter(passkeyId: string, counter: number): Promise<void>;
}

/** `requestId` and `actionDigest` are in the decision record, so that an auditor can recompute the challenge. */
interface Ceremony {
  uid: number;
  origin: string;
  /** Set for the remote approval page, whose relying party is the host of `origin`. */
  phoneName?: string;
  requestId: string;
  actionDigest: string;
}

/** One authentication ceremony. The caller must discard it after one `verifyProof`. */
export class PasskeyAuthenticator implements Authenticator {
  readonly #nonce = randomBytes(32).toString("hex");
  readonly #store: PasskeyStore;
  readonly #ceremony: Ceremony;
  readonly #relyingPartyId: string;

  constructor(store: PasskeyStore, ceremony: Ceremony) {
    this.#store = store;
    this.#ceremony = ceremony;
    this.#relyingPartyId = ceremony.phoneName ? new URL(ceremony.origin).hostname : LOCAL_RELYING_PARTY_ID;
  }

  /** Returns the options with which a browser makes a proof over `requestDigest`. */
  createRequestOptions(requestDigest: string): PublicKeyCredentialRequestOptionsJSON {
    return {
      challenge: this.#computeChallenge(requestDigest),
      rpId: this.#relyingPartyId,
      timeout: CHALLENGE_TIMEOUT_S * 1000,
      userVerification: "required",
      allowCredentials: this.#store.listPasskeys().map(({ id }) => ({ type: "public-key", id })),
    };
  }

  async verifyProof(requestDigest: string, proof: unknown): Promise<Approver> {
    const response = proof as AuthenticationResponseJSON;
    const { uid, origin, phoneName } = this.#ceremony;
    const name = await formatApproverName(uid, phoneName ? `passkey on ${phoneName}` : "passkey");
    const challenge = this.#computeChallenge(requestDigest);
    const passkey = await verifyAssertion(this.#store, response, {
      challenge,
      origin,
      relyingPartyId: this.#relyingPartyId,
    });
    const { authenticatorData, clientDataJSON, signature } = response.response;
    const assertion = { authenticatorData, clientDataJSON, signature };
    return {
      name,
      provenDigest: requestDigest,
      evidence: {
        passkey: passkey.id,
        publicKey: passkey.publicKey,
        card: requestDigest,
        nonce: this.#nonce,
        ...assertion,
      },
    };
  }

  #computeChallenge(requestDigest: string): string {
    const { requestId, actionDigest } = this.#ceremony;
    return hash(
      "sha256",
      ["sealpost approval 1", requestId, actionDigest, requestDigest, this.#nonce].join("\n"),
      "base64url",
    );
  }
}

/** Returns the passkey in `store` that made the assertion `proof`. Throws `denied` unless it matches `expected`. */
export async function verifyAssertion(
  store: PasskeyStore,
  proof: unknown,
  expected: { challenge: string; origin: string; relyingPartyId: string },
): Promise<Passkey> {
  const response = proof as AuthenticationResponseJSON;
  const findPasskey = (): Passkey | undefined => store.listPasskeys().find(({ id }) => id === response?.id);
  const passkey = findPasskey();
  if (!passkey) throw createRejectedError();
  const { verifyAuthenticationResponse } = await import("@simplewebauthn/server");
  const result = await verifyAuthenticationResponse({
    response,
    credential: { ...passkey, publicKey: new Uint8Array(Buffer.from(passkey.publicKey, "base64url")) },
    expectedChallenge: expected.challenge,
    expectedOrigin: expected.origin,
    expectedRPID: expected.relyingPartyId,
    requireUserVerification: true,
  }).catch(() => undefined);
  if (!result?.verified) throw createRejectedError();
  // A counter that does not increase reveals a cloned authenticator. Synced passkeys always report 0.
  const { newCounter } = result.authenticationInfo;
  if (newCounter > 0) await store.saveCounter(passkey.id, newCounter);
  // The passkey may have been removed during the verification.
  if (!findPasskey()) throw createRejectedError();
  return passkey;
}

/** A `phone` needs a discoverable credential, because its login page lists none. */
export async function createEnrolmentOptions(
  enrolled: Passkey[],
  phone?: { name: string; origin: string },
): Promise<PublicKeyCredentialCreationOptionsJSON> {
  const { generateRegistrationOptions } = await import("@simplewebauthn/server");
  return generateRegistrationOptions({
    rpName: "Sealpost",
    rpID: phone ? new URL(phone.origin).hostname : LOCAL_RELYING_PARTY_ID,
    userName: phone?.name ?? "Sealpost operator",
    timeout: CHALLENGE_TIMEOUT_S * 1000,
    excludeCredentials: enrolled.map(({ id }) => ({ id })),
    authenticatorSelection: { userVerification: "required", residentKey: phone ? "required" : "preferred" },
  });
}

/** Returns the passkey that `response` registers. Throws `denied` unless it matches `challenge` and `origin`. */
export async function verifyEnrolment(
  response: RegistrationResponseJSON,
  challenge: string,
  origin: string,
  relyingPartyId: string = LOCAL_RELYING_PARTY_ID,
): Promise<Passkey> {
  const { verifyRegistrationResponse } = await import("@simplewebauthn/server");
  const options = {
    response,
    expectedChallenge: challenge,
    expectedOrigin: origin,
    expectedRPID: relyingPartyId,
    requireUserVerification: true,
  };
  const result = await verifyRegistrationResponse(options).catch(() => undefined);
  if (!result?.verified) throw createRejectedError();
  const { id, publicKey, counter } = result.registrationInfo.credential;
  return { id, publicKey: Buffer.from(publicKey).toString("base64url"), counter, addedAt: Date.now() };
}

function createRejectedError(): SealpostError {
  return new SealpostError(
    "denied",
    "The passkey's response was not accepted.",
    "It must come from this page, and from an enrolled passkey that checks your PIN or fingerprint.",
  );
}
