import { Decrypter, Encrypter, generateX25519Identity } from "age-encryption";
import { deriveKey } from "../crypto/keys.ts";
import { Secret } from "../crypto/secret.ts";
import { SealpostError } from "../errors/errors.ts";
import { readVaultFile } from "./files.ts";

export async function createIdentity(): Promise<Secret> {
  return new Secret(await generateX25519Identity());
}

/** The result is an ordinary passphrase-encrypted identity, which `age --identity` reads. */
export function wrapIdentity(identity: Secret, passphrase: Secret): Promise<Uint8Array> {
  return encryptWithPassphrase(passphrase, `${identity.reveal()}\n`);
}

export function encryptWithPassphrase(passphrase: Secret, text: string): Promise<Uint8Array> {
  const age = new Encrypter();
  age.setPassphrase(passphrase.reveal().normalize("NFC"));
  return age.encrypt(text);
}

export async function loadIdentity(path: string, passphrase: Secret): Promise<Secret> {
  return unwrapIdentity(await readVaultFile(path), passphrase);
}

export async function unwrapIdentity(wrapped: Uint8Array, passphrase: Secret): Promise<Secret> {
  return new Secret((await decryptWithPassphrase(passphrase, wrapped, "The vault's key file")).trim());
}

/**
 * Throws `denied` only for a wrong `passphrase`, and `locked` for a damaged file. `label` names the file in the error.
 */
export async function decryptWithPassphrase(passphrase: Secret, encrypted: Uint8Array, label: string): Promise<string> {
  const age = new Decrypter();
  // `encryptWithPassphrase` uses NFC, but an existing file may be encrypted with the passphrase in any normalization form.
  const input = passphrase.reveal();
  for (const form of new Set([input.normalize("NFC"), input, input.normalize("NFD")])) age.addPassphrase(form);
  try {
    return await age.decrypt(encrypted, "text");
  } catch (error) {
    // age has no error codes. Any other failure is caused by the file, not by `passphrase`.
    if ((error as Error).message.startsWith("no identity matched")) {
      throw new SealpostError("denied", "Wrong passphrase.", "Try again. Nothing was changed.");
    }
    const message = `${label} is damaged, or there is too little memory to open it.`;
    throw new SealpostError("locked", message, "Restore a valid copy with `sp restore FILE`.");
  }
}

/** The pre-shared key of the operator socket. It does not reveal the identity, so a locked daemon may keep it. */
export function deriveOperatorKey(identity: Secret): Buffer {
  return deriveKey(identity.reveal(), "", "sealpost operator socket 1");
}
