import type { Secret } from "../crypto/secret.ts";
import type { MethodParams } from "../daemon/operator/methods.ts";
import type { Home } from "../system/home.ts";
import type { VaultContents } from "../vault/contents.ts";
import { deriveOperatorKey } from "../vault/identity.ts";
import { decryptVault, loadVault } from "../vault/vault.ts";
import { OperatorClient } from "./operator.ts";

type Purpose = MethodParams<"sealedVault">["purpose"];

/**
 * Returns a client if a daemon proves the operator key. Without one, returns undefined for a user's own home, whose
 * files are directly readable, and throws for a service's.
 */
export function connectAuthenticated(home: Home, identity: Secret): Promise<OperatorClient | undefined> {
  const connecting = OperatorClient.connect(home, deriveOperatorKey(identity));
  return home.service ? connecting : connecting.catch(() => undefined);
}

/** Decrypts the vault in this process, which was hardened before it read the passphrase. */
export async function readVault(home: Home, identity: Secret, purpose: Purpose): Promise<VaultContents> {
  const daemon = await connectAuthenticated(home, identity);
  if (!daemon) return loadVault(home.vault, identity);
  const sealed = await daemon.callAndClose("sealedVault", { purpose });
  return decryptVault(Buffer.from(sealed, "base64"), identity);
}
