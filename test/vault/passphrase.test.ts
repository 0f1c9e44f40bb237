import { Decrypter, Encrypter } from "age-encryption";
import { expect, test } from "vitest";
import { Secret } from "../../src/crypto/secret.ts";
import { decryptWithPassphrase, encryptWithPassphrase } from "../../src/vault/identity.ts";

const FORMS = {
  NFC: "cr\u00e8me br\u00fbl\u00e9e",
  NFD: "cre\u0300me bru\u0302le\u0301e",
  mixed: "cr\u00e8me bru\u0302le\u0301e",
};

function encryptVerbatim(passphrase) {
  const age = new Encrypter();
  age.setPassphrase(passphrase);
  age.setScryptWorkFactor(4);
  return age.encrypt("content");
}

test.each([
  ["NFC", "NFD"],
  ["NFD", "NFC"],
  ["NFD", "NFD"],
  ["mixed", "mixed"],
])("a file encrypted with the %s form opens with the %s form", async (storedForm, inputForm) => {
  const encrypted = await encryptVerbatim(FORMS[storedForm]);
  expect(await decryptWithPassphrase(new Secret(FORMS[inputForm]), encrypted, "file")).toBe("content");
});

test("the passphrase without its accents is wrong", async () => {
  const decrypted = decryptWithPassphrase(new Secret("creme brulee"), await encryptVerbatim(FORMS.NFC), "file");
  await expect(decrypted).rejects.toMatchObject({ code: "denied" });
});

test("a new file is encrypted with the NFC form", async () => {
  const age = new Decrypter();
  age.addPassphrase(FORMS.NFC);
  expect(await age.decrypt(await encryptWithPassphrase(new Secret(FORMS.NFD), "content"), "text")).toBe("content");
});
