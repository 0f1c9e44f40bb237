// Ed25519 and X25519 keys, as the vault, the log and the hosts use them. A raw public key is its 32 bytes.
import { createPublicKey, diffieHellman, generateKeyPairSync, hkdfSync, type KeyObject } from "node:crypto";

export const KEY_BYTES = 32;

/** Private keys, as PKCS #8 in PEM. */
export interface Keys {
  /** Ed25519. */
  signing: string;
  /** X25519. */
  reading: string;
}

export function createKeys(): Keys {
  return { signing: createSigningKey(), reading: exportPem(generateKeyPairSync("x25519").privateKey) };
}

export function createSigningKey(): string {
  return exportPem(generateKeyPairSync("ed25519").privateKey);
}

export function exportRawPublicKey(key: KeyObject | string): Buffer {
  const publicKey = typeof key !== "string" && key.type === "public" ? key : createPublicKey(key);
  return publicKey.export({ format: "raw-public" });
}

export function importRawPublicKey(curve: "Ed25519" | "X25519", raw: Buffer): KeyObject {
  return createPublicKey({
    format: "raw-public",
    key: raw,
    asymmetricKeyType: curve === "Ed25519" ? "ed25519" : "x25519",
  });
}

/** Returns a new `key`, and the `ephemeral` public key from which only `recipient` can derive it again. */
export function createSharedKey(recipient: Buffer, label: string): { key: Buffer; ephemeral: Buffer } {
  const { privateKey, publicKey } = generateKeyPairSync("x25519");
  const ephemeral = exportRawPublicKey(publicKey);
  const shared = diffieHellman({ privateKey, publicKey: importRawPublicKey("X25519", recipient) });
  return { key: deriveKey(shared, Buffer.concat([ephemeral, recipient]), label), ephemeral };
}

export function recoverSharedKey(reading: KeyObject, ephemeral: Buffer, label: string): Buffer {
  const shared = diffieHellman({ privateKey: reading, publicKey: importRawPublicKey("X25519", ephemeral) });
  return deriveKey(shared, Buffer.concat([ephemeral, exportRawPublicKey(reading)]), label);
}

export function deriveKey(secret: Buffer | string, salt: Buffer | string, label: string): Buffer {
  return Buffer.from(hkdfSync("sha256", secret, salt, label, KEY_BYTES));
}

function exportPem(key: KeyObject): string {
  return key.export({ type: "pkcs8", format: "pem" }).toString();
}
