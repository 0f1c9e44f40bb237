// Programs that had no layers wrote these samples. Never write them again.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { openBackup } from "../../src/vault/backup.ts";
import { loadIdentity } from "../../src/vault/identity.ts";
import { loadVault } from "../../src/vault/vault.ts";
import { startSealpost } from "../support/sealpost.ts";

test.each([
  ["release-0.1.0", "home"],
  ["vault/single-catalog", "."],
])("the catalog of %s becomes the default layer, beside a new one", async (sample, homeDirectory) => {
  const getPath = (...names) => join(import.meta.dirname, "../samples", sample, ...names);
  const passphrase = new Secret(readFileSync(getPath("throw-away-passphrase.txt"), "utf8").trim());
  const identity = await loadIdentity(getPath(homeDirectory, "identity.age"), passphrase);
  const { catalog, secrets, history } = await loadVault(getPath(homeDirectory, "vault.age"), identity);
  const backup = await openBackup(readFileSync(getPath("backup.age")), passphrase, "backup.age");
  expect([backup.catalog, backup.secrets, backup.history]).toEqual([catalog, secrets, history]);

  const sealpost = await startSealpost();
  onTestFinished(() => sealpost.close());
  await sealpost.operator.call("restore", { identity: sealpost.identity.reveal(), backup });
  const text = "connections: { status-read-test: { purpose: Test, http: { url: 'https://example.com' } } }\n";
  writeFileSync(join(sealpost.cwd, "team.yaml"), text);
  expect(await sealpost.asOperator(["apply", "team.yaml", "--layer", "team", "--yes"])).toMatchObject({ code: 0 });
  expect((await sealpost.asOperator(["config"])).stdout).toBe(catalog.text);
  const saved = await loadVault(sealpost.home.vault, sealpost.identity);
  const omitFresh = ({ fresh, ...secret }) => secret;
  expect(saved).toMatchObject({
    catalog: { ...catalog, layers: [{ name: "team", text }] },
    secrets: secrets.map(omitFresh),
  });
  expect(saved.history?.map(omitFresh)).toEqual(history?.map(omitFresh));
});
