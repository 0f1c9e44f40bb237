import { getUserName } from "../platform/caller.ts";

/** The operator who made a decision. */
export interface Approver {
  /** The user and the means of authentication, as the audit log and host orders name them. */
  name: string;
  /** The `requestDigest` that a verified proof covers. Undefined if the client only holds the operator key. */
  provenDigest?: string;
  /** Stored as `proof` in the decision record, if an auditor can verify it without a secret. */
  evidence?: unknown;
}

/** One means of re-authenticating the operator. */
export interface Authenticator {
  /**
   * Returns the approver that `proof` identifies. Throws `denied` unless `proof` covers exactly `requestDigest`.
   *
   * `requestDigest` is opaque here. To have a proof cover further terms, hash them with the prompt's digest. It must
   * be unique to one decision, because nothing else prevents a replay.
   */
  verifyProof(requestDigest: string, proof: unknown): Promise<Approver>;
}

/** Returns the `Approver.name` of the operator connection of user `uid`. */
export async function formatApproverName(
  uid: number,
  means: "passphrase" | "passkey" | `passkey on ${string}`,
): Promise<string> {
  return `${(await getUserName(uid)) ?? `uid ${uid}`} (${means})`;
}
