// Every later release must open these files. Add a directory for a new format, and never regenerate these.
import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { openBackup } from "../../src/vault/backup.ts";
import { hasPrograms } from "../support/requirements.ts";
import { createScratchHome } from "../support/sealpost.ts";
import { decryptWithAge } from "./fixture.ts";

const getSamplePath = (name) => join(import.meta.dirname, "../samples/vault/v1", name);
const contents = JSON.parse(readFileSync(getSamplePath("contents.json"), "utf8"));
const passphrase = readFileSync(getSamplePath("throw-away-passphrase.txt"), "utf8").trim();

test("the stored backup opens", async () => {
  expect(await openBackup(readFileSync(getSamplePath("backup.age")), new Secret(passphrase), "it")).toEqual(contents);
});

test("the stored vault unlocks, and its open rotation resumes", async () => {
  const { home, sp, close } = createScratchHome();
  onTestFinished(close);
  mkdirSync(home.dir, { mode: 0o700 });
  copyFileSync(getSamplePath("identity.age"), home.identity);
  copyFileSync(getSamplePath("vault.age"), home.vault);
  const asOperator = (...args) => sp([...args, "--passphrase-file", getSamplePath("throw-away-passphrase.txt")]);
  expect((await asOperator("unlock")).code).toBe(0);
  const { stdout } = await asOperator("rotate", "shop", "--json", "--scan", getSamplePath("contents.json"));
  expect(JSON.parse(stdout)).toMatchObject({ open: [4], scan: { copies: [{ retired: false }, { retired: true }] } });
});

test.runIf(hasPrograms("age", "script"))("plain age opens the stored vault with its identity file", async () => {
  const { dir, close } = createScratchHome();
  onTestFinished(close);
  const args = ["--identity", getSamplePath("identity.age"), getSamplePath("vault.age")];
  expect(JSON.parse(await decryptWithAge(args, passphrase, join(dir, "plain")))).toEqual(contents);
});
