import { execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { formatKeyLine, parseKeyLine, signMessage, verifyMessage } from "../../src/host-protocol/sshsig.ts";
import { findPublicData, hasPrograms } from "../support/requirements.ts";

const directory = mkdtempSync(join(tmpdir(), "sshsig-"));
afterAll(() => rmSync(directory, { recursive: true }));

const { privateKey } = generateKeyPairSync("ed25519");
const line = formatKeyLine(privateKey);
const message = Buffer.from("restart the cache\n");
const signature = signMessage(privateKey, "order@sealpost", message);

test("a signature verifies only for its own key, namespace and message", () => {
  const other = formatKeyLine(generateKeyPairSync("ed25519").publicKey);
  expect(verifyMessage([other, `${line} a comment`], "order@sealpost", message, signature)).toBe(true);
  expect(verifyMessage([other], "order@sealpost", message, signature)).toBe(false);
  expect(verifyMessage([line], "report@sealpost", message, signature)).toBe(false);
  expect(verifyMessage([line], "order@sealpost", Buffer.from("restart the cache"), signature)).toBe(false);
});

test("no modified, truncated or extended signature verifies", () => {
  const blob = Buffer.from(signature.replace(/-----.*-----/g, ""), "base64");
  const isValid = (bytes) =>
    verifyMessage(
      [line],
      "order@sealpost",
      message,
      `-----BEGIN SSH SIGNATURE-----\n${bytes.toString("base64")}\n-----END SSH SIGNATURE-----\n`,
    );
  expect(isValid(blob)).toBe(true);
  expect(isValid(Buffer.concat([blob, Buffer.alloc(1)]))).toBe(false);
  for (let offset = 0; offset < blob.length; offset++) {
    expect(isValid(blob.map((byte, index) => (index === offset ? byte ^ 1 : byte)))).toBe(false);
    expect(isValid(blob.subarray(0, offset))).toBe(false);
  }
});

test("a key line round-trips or is rejected", async () => {
  const encodeField = (bytes) => Buffer.concat([Buffer.from([0, 0, 0, bytes.length]), bytes]);
  await fc.assert(
    fc.property(fc.uint8Array({ minLength: 28, maxLength: 36 }), (raw) => {
      const text = `ssh-ed25519 ${Buffer.concat([encodeField(Buffer.from("ssh-ed25519")), encodeField(raw)]).toString("base64")}`;
      const key = parseKeyLine(text);
      expect(key && formatKeyLine(key)).toBe(raw.length === 32 ? text : undefined);
    }),
    { seed: 4 },
  );
});

describe.runIf(hasPrograms("ssh-keygen"))("ssh-keygen", () => {
  test("accepts our signature", () => {
    writeFileSync(join(directory, "signers"), `operator ${line}\n`);
    writeFileSync(join(directory, "sig"), signature);
    const args = ["-Y", "verify", "-f", "signers", "-I", "operator", "-n", "order@sealpost", "-s", "sig"];
    expect(execFileSync("ssh-keygen", args, { cwd: directory, input: message }).toString()).toContain("Good");
  });

  test.each(["sha256", "sha512"])("makes a %s signature that we accept", (hash) => {
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", hash], { cwd: directory });
    const args = ["-q", "-Y", "sign", "-f", hash, "-n", "n", "-O", `hashalg=${hash}`];
    const referenceSignature = execFileSync("ssh-keygen", args, { cwd: directory, input: message }).toString();
    expect(
      verifyMessage([readFileSync(join(directory, `${hash}.pub`), "utf8")], "n", message, referenceSignature),
    ).toBe(true);
  });
});

test.runIf(findPublicData("sshsig"))("of OpenSSH's own test signatures, the Ed25519 one alone verifies", () => {
  const read = (name) => readFileSync(join(findPublicData("sshsig"), name));
  const isValid = (kind) =>
    verifyMessage(
      [`${read(`${kind}.pub`)}`],
      `${read("namespace")}`.trim(),
      read("signed-data"),
      `${read(`${kind}.sig`)}`,
    );
  expect(["ed25519", "rsa", "ecdsa"].map(isValid)).toEqual([true, false, false]);
});
