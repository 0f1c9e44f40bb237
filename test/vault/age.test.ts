import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Encrypter } from "age-encryption";
import { expect, onTestFinished, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { createEmptyContents } from "../../src/vault/contents.ts";
import { createIdentity, unwrapIdentity } from "../../src/vault/identity.ts";
import { decryptVault, saveVault } from "../../src/vault/vault.ts";
import { hasPrograms } from "../support/requirements.ts";
import { createScratchHome } from "../support/sealpost.ts";

test("reports a damaged key file as damaged, not as a wrong passphrase", async () => {
  const age = new Encrypter();
  age.setPassphrase("the right one");
  age.setScryptWorkFactor(8);
  const wrapped = Buffer.from(await age.encrypt("identity\n"));
  const open = (bytes, passphrase = "the right one") => unwrapIdentity(bytes, new Secret(passphrase));
  expect((await open(wrapped)).reveal()).toBe("identity");
  await expect(open(wrapped, "another")).rejects.toThrow("Wrong passphrase.");
  const replaceText = (from, to) => Buffer.from(wrapped.toString("latin1").replace(from, to), "latin1");
  for (const bytes of [
    Buffer.alloc(0),
    wrapped.subarray(0, -1),
    replaceText(/\n/g, "\r\n"),
    replaceText(" 8\n", " 30\n"),
  ]) {
    await expect(open(bytes)).rejects.toMatchObject({ code: "locked", message: expect.stringContaining("damaged") });
  }
});

test.runIf(hasPrograms("age"))(
  "the age program opens a vault of several chunks, and writes one that we open",
  async () => {
    const { dir } = createScratchHome();
    onTestFinished(() => rmSync(dir, { recursive: true }));
    const [key, vault] = [join(dir, "key"), join(dir, "vault.age")];
    const identity = await createIdentity();
    writeFileSync(key, `${identity.reveal()}\n`);
    const contents = { ...createEmptyContents(), secrets: [{ name: "long", value: "é€".repeat(50_000) }] };
    await saveVault(vault, identity, contents);
    const plain = execFileSync("age", ["--decrypt", "--identity", key, vault]);
    const referenceCiphertext = execFileSync("age", ["--encrypt", "--identity", key], { input: plain });
    expect(await decryptVault(referenceCiphertext, identity)).toEqual(contents);
  },
);
