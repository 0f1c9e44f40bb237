import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createPublicKey } from "../catalog/fixtures.ts";
import { hasPrograms } from "../support/requirements.ts";
import { runProgram, SP, waitUntil } from "../support/sealpost.ts";
import { createCatalog, generateToken, startShop, startTestSealpost, startTestService } from "./fixture.ts";

function applyFile(sealpost, catalog) {
  writeFileSync(join(sealpost.cwd, "sealpost.yaml"), JSON.stringify(catalog));
  return sealpost.asOperator(["apply", "sealpost.yaml", "--yes"]);
}

const expectRefusal = (text) => ({ code: 1, stderr: expect.stringContaining(text) });

test("a stored secret cannot be moved into a field that the service may publish", async () => {
  const shop = await startShop();
  const posted = createCatalog(shop.service, { auth: { type: "query", name: "text", secret: "token" } });
  expect(await applyFile(shop, posted)).toMatchObject(expectRefusal("sp secret set token"));
  const basic = createCatalog(shop.service, { auth: { type: "basic", username: "me", secret: "token" } });
  expect((await applyFile(shop, basic)).code).toBe(0);
});

test("a signing-only secret cannot be rebound to be transmitted", async () => {
  const auth = { type: "aws-sigv4", accessKeyId: "AKIDEXAMPLE", secret: "token", region: "us-east-1", service: "s3" };
  const shop = await startShop({ auth });
  for (const sent of [
    { type: "bearer", secret: "token" },
    { ...auth, secret: "other", sessionToken: "token" },
  ]) {
    expect(await applyFile(shop, createCatalog(shop.service, { auth: sent }))).toMatchObject(
      expectRefusal("sp secret set"),
    );
  }
});

test("a generated key goes to no HTTP endpoint, whether it is made before the apply or after", async () => {
  const service = await startTestService((_request, response) => response.end());
  const sealpost = await startTestSealpost();
  const createSendingCatalog = (secret) => createCatalog(service, { auth: { type: "basic", username: "me", secret } });
  await sealpost.asOperator(["secret", "keygen", "early"]);
  expect(await applyFile(sealpost, createSendingCatalog("early"))).toMatchObject(expectRefusal("early"));

  await sealpost.apply(createSendingCatalog("late"));
  expect(await sealpost.asOperator(["secret", "keygen", "late"])).toMatchObject(expectRefusal("shop-read-test"));
});

test("a key that was just stored for SSH cannot also go to an HTTP endpoint", async () => {
  const service = await startTestService((_request, response) => response.end());
  const sealpost = await startTestSealpost({ secrets: { deploy: generateToken() } });
  const catalog = createCatalog(service, { auth: { type: "query", name: "k", secret: "deploy" } });
  const ssh = { host: "127.0.0.1", user: "deploy", key: "deploy", hostKey: createPublicKey(1) };
  catalog.connections["box-look-test"] = { purpose: "Look", ssh };
  expect(await applyFile(sealpost, catalog)).toMatchObject(expectRefusal("SSH key"));
});

test("a name cannot move while its old value is still to be tested", async () => {
  const shop = await startShop();
  const other = await startTestService((_request, response) => response.end());
  expect(await shop.rotate("token", shop.fresh)).toMatchObject({ open: [2] });
  await shop.setSecrets({ token: generateToken() });
  expect(await applyFile(shop, createCatalog(other))).toMatchObject(expectRefusal("sp rotate token"));
  await shop.rotate("token", "", "--abandon");
  expect((await applyFile(shop, createCatalog(other))).code).toBe(0);
});

test("a new capture cannot replace a stored secret, and a known one may be edited", async () => {
  const shop = await startShop();
  const createCapturingCatalog = (path) => ({
    ...createCatalog(shop.service),
    operations: {
      mint: {
        summary: "Mint",
        connection: "shop-read-test",
        request: { method: "POST", path },
        response: { capture: { id: "token" } },
      },
    },
  });
  expect(await applyFile(shop, createCapturingCatalog("/a"))).toMatchObject(expectRefusal("overwrite token"));
  await shop.setSecrets({ token: shop.old });
  expect(await applyFile(shop, createCapturingCatalog("/a"))).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("replaces the stored secret token"),
  });
  expect((await applyFile(shop, createCapturingCatalog("/b"))).code).toBe(0);
});

test("an import names the connection that already references a secret name", async () => {
  const service = await startTestService((_request, response) => response.end());
  const sealpost = await startTestSealpost({ catalog: createCatalog(service) });
  writeFileSync(join(sealpost.cwd, ".env"), `token=${generateToken()}\n`);
  expect((await sealpost.asOperator(["import", ".env", "--yes"])).stdout).toContain("new, used by shop-read-test");
});

test.runIf(hasPrograms("tmux"))("sp add stores nothing under a name that another connection waits for", async () => {
  const service = await startTestService((_request, response) => response.end());
  const sealpost = await startTestSealpost({ catalog: createCatalog(service) });
  const tmux = (...args) => runProgram("tmux", ["-S", join(sealpost.dir, "tmux"), ...args], { env: sealpost.env });
  const getVisibleText = (pattern) =>
    waitUntil(async () => pattern.exec((await tmux("capture-pane", "-p")).stdout)?.[0]);
  const add = `'${process.execPath}' '${SP}' add http --passphrase-file '${sealpost.passphraseFile}'`;
  await tmux("new-session", "-d", add);
  try {
    await getVisibleText(/Name it/);
    await tmux("send-keys", "token", "Enter");
    expect(await getVisibleText(/is in use|What is it for/)).toBe("is in use");
  } finally {
    await tmux("kill-server");
  }
});
