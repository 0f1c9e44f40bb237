/**
 * The operator socket uses TLS with a pre-shared key, so both ends are authenticated and a replaced socket learns
 * nothing.
 */
export const OPERATOR_TLS = {
  ciphers: "ECDHE-PSK-CHACHA20-POLY1305",
  minVersion: "TLSv1.2",
  maxVersion: "TLSv1.2",
} as const;

/** The role `anyone` uses the public `ANONYMOUS_KEY`, and may only call the methods that need no passphrase. */
export type Role = "operator" | "anyone";
export const ANONYMOUS_KEY = Buffer.from("sealpost: no passphrase is needed");

/** Large enough for an overview of many sessions, or a large catalog. */
export const MAX_OPERATOR_FRAME_BYTES = 64 * 1024 * 1024;
