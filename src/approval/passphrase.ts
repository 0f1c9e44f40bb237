// A passphrase proof is an HMAC of one request digest. Its key is derived from the vault's identity, which only the
// passphrase decrypts, and cannot be computed from the operator key that `sp watch` and the console retain.
//
// It shows that its maker had the identity after the digest existed. It cannot show that a person typed the
// passphrase (`--passphrase-file` also works), that the client displayed the request faithfully, or that the client
// discarded the identity. Nor does it stop a holder of the operator key from applying a catalog that requires no
// elevation; that change is in the audit log. The daemon can compute the same HMAC, so it is no evidence for an auditor.
import { createHmac, timingSafeEqual } from "node:crypto";
import { hashValue } from "../crypto/digest.ts";
import { deriveKey } from "../crypto/keys.ts";
import type { Secret } from "../crypto/secret.ts";
import { SealpostError } from "../errors/errors.ts";
import { type Approver, type Authenticator, formatApproverName } from "./authenticator.ts";

export function createPassphraseProof(identity: Secret, requestDigest: string): string {
  const proofKey = deriveKey(identity.reveal(), "", "sealpost passphrase proof 1");
  return createHmac("sha256", proofKey).update(requestDigest).digest("hex");
}

/** Returns the request digest for enrolling a passkey, which could then approve any elevation. */
export function getEnrolmentDigest(challenge: string): string {
  return hashValue(["enrol passkey", challenge]);
}

/** Returns the request digest for replacing the vault's identity, whose holder could then make any proof. */
export function getIdentityChangeDigest(nextIdentity: Secret): string {
  return hashValue(["change identity", nextIdentity.reveal()]);
}

/** Returns the request digest for replacing the catalog whose hash is `base` by `source`, with all grants kept. */
export function getRuleAdditionDigest(base: string, source: unknown): string {
  return hashValue(["add rules", base, source]);
}

export class PassphraseAuthenticator implements Authenticator {
  readonly #identity: Secret;
  readonly #uid: number;

  /** `uid` is the user of the operator connection that presents proofs. */
  constructor(identity: Secret, uid: number) {
    this.#identity = identity;
    this.#uid = uid;
  }

  async verifyProof(requestDigest: string, proof: unknown): Promise<Approver> {
    const expected = Buffer.from(createPassphraseProof(this.#identity, requestDigest));
    const actual = Buffer.from(typeof proof === "string" ? proof : "");
    if (actual.length !== expected.length || !timingSafeEqual(actual, expected)) {
      const message = "The passphrase proof is missing, or is not for this request and this vault.";
      throw new SealpostError("denied", message, "Run the command again, and enter the passphrase.");
    }
    return { name: await formatApproverName(this.#uid, "passphrase"), provenDigest: requestDigest };
  }
}
