import type { Connection, PlannedAction } from "./types.ts";

/** One target that receives a secret under rotation, and how to check a value against it. */
export interface CredentialUse {
  /** The connection, reduced to this target. Each connection here is passed to `Executor.checkCredential`. */
  connection: Connection;
  target: string;
  /** Undefined if the target has no check. */
  check: { description: string; planAction(): PlannedAction } | undefined;
  /** Whether Sealpost generates the new value, as it does an SSH key. */
  generatesValue: boolean;
  /** `connection` without the credential. Undefined if the target never admits an anonymous client. */
  anonymousConnection?: Connection;
  /** Whether the secret is part of a client certificate, for which no similar invalid value can be generated. */
  isCertificate?: boolean;
  /** `connection` with secret `name` renamed to `alias`, so that its jump hosts keep the current value of `name`. */
  aliased?: { connection: Connection; name: string; alias: string };
  /** Splits a `value` that contains a pair of secrets into a map from secret name to value. */
  splitValue?(value: string): Map<string, string> | undefined;
}
