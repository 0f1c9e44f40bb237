import * as z from "zod";
import { getIdentityChangeDigest } from "../../approval/passphrase.ts";
import { parseCatalog } from "../../catalog/parse.ts";
import { CHANNELS } from "../../channels/registry.ts";
import { Secret } from "../../crypto/secret.ts";
import { SealpostError } from "../../errors/errors.ts";
import { grantAccess } from "../../platform/access.ts";
import { replaceVault } from "../../vault/backup.ts";
import type { VaultContents } from "../../vault/contents.ts";
import { readVaultFile, writeVaultFile } from "../../vault/files.ts";
import { deriveOperatorKey } from "../../vault/identity.ts";
import type { Daemon } from "../daemon.ts";
import { defineMethod } from "./method.ts";

export interface Restored {
  /** The path to which the replaced vault was moved. */
  kept?: string;
  alarms: string[];
}

/** Checks only the outline of a decrypted backup, and passes the value through with every key. */
const BACKUP_OUTLINE = z.object({ catalog: z.object({}), secrets: z.array(z.unknown()), audit: z.object({}) });
const BACKUP = z.custom<VaultContents>(
  (value) => BACKUP_OUTLINE.safeParse(value).success,
  "expected a vault's contents",
);

/** The operator cannot open a service's files, so these methods access them through the daemon. */
export const VAULT_METHODS = {
  /** Returns vault.age in base64, still encrypted. `purpose` is recorded in the log. */
  sealedVault: defineMethod({
    schema: z.object({ purpose: z.enum(["scan", "backup", "restore_preview"]) }),
    role: "operator",
    handler: async ({ purpose }, { daemon }) => {
      // `append` does not wait for the write, so an unwritable log does not prevent a backup.
      daemon.audit.append({ type: "operator", event: purpose });
      return (await readVaultFile(daemon.home.vault)).toString("base64");
    },
  }),
  /** Ends all sessions, replaces the vault's contents with `backup`, and unlocks. The identity does not change. */
  restore: defineMethod({
    schema: z.object({ identity: z.string(), backup: BACKUP }),
    role: "operator",
    handler: ({ identity, backup }, { daemon }) => restoreBackup(daemon, new Secret(identity), backup),
  }),
  /**
   * `wrapped` is the new identity.age, and `proof` a passphrase proof made with the current identity. Connections
   * that proved the old key are denied afterwards.
   */
  changeIdentity: defineMethod({
    schema: z.object({ identity: z.string(), wrapped: z.base64(), proof: z.string() }),
    role: "operator",
    handler: async ({ identity, wrapped, proof }, { daemon, peer }) => {
      const nextIdentity = new Secret(identity);
      await daemon.vault
        .createPassphraseAuthenticator(peer.uid)
        .verifyProof(getIdentityChangeDigest(nextIdentity), proof);
      await changeIdentity(daemon, nextIdentity, Buffer.from(wrapped, "base64"));
    },
  }),
};

async function restoreBackup(daemon: Daemon, identity: Secret, backup: VaultContents): Promise<Restored> {
  if (!daemon.operatorKey?.equals(deriveOperatorKey(identity))) {
    throw new SealpostError("denied", "That is not this vault's identity.", "Run `sp restore` again.");
  }
  parseCatalog(backup.catalog, CHANNELS);
  const replacedVaultPath = await daemon.runWhileLocked(() => replaceVault(daemon.home, identity, backup));
  return { kept: replacedVaultPath, alarms: await daemon.unlock(identity, true) };
}

async function changeIdentity(daemon: Daemon, identity: Secret, wrappedIdentity: Buffer): Promise<void> {
  const { home } = daemon;
  await daemon.vault.rekey(identity, async () => {
    writeVaultFile(home.identity, wrappedIdentity);
    daemon.operatorKey = deriveOperatorKey(identity);
  });
  // The new file has no ACL yet.
  if (home.service) grantAccess(daemon.operatorUid, "read", home.identity);
}
