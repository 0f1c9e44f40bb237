import { mkdirSync, rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { loadVault } from "../../src/vault/vault.ts";
import { openFrontend } from "../gate/fixture.ts";
import { waitUntil } from "../support/sealpost.ts";
import { createCatalog, generateToken, startTestSealpost, startTestService } from "../vault/fixture.ts";
import { respawnDaemon } from "./environment.ts";
import { startShopWithFrontend } from "./fixture.ts";

const MINT = { kind: "operation", operation: "mint", params: {} };

/** Makes each write of the vault fail, with a directory at the path of its temporary file. Returns the inverse. */
function blockVaultWrites({ home }) {
  mkdirSync(`${home.vault}.new`);
  const unblockWrites = () => rmSync(`${home.vault}.new`, { recursive: true, force: true });
  onTestFinished(unblockWrites);
  return unblockWrites;
}

const readFromDisk = async ({ home, identity }, name) =>
  (await loadVault(home.vault, identity)).secrets.find((secret) => secret.name === name)?.value;

async function captureWhileBlocked(shop) {
  const client = openFrontend(shop);
  await shop.approved(client.call(MINT));
  shop.key = generateToken();
  const unblockWrites = blockVaultWrites(shop);
  return { result: await client.call(MINT), unblockWrites };
}

async function startMintingShop() {
  const sendKey = (_request, response) => response.end(JSON.stringify({ key: shop.key }));
  const shop = Object.assign(await startShopWithFrontend({ "/mint": sendKey, "/ok/key": sendKey }), {
    key: generateToken(),
  });
  return shop;
}

test("a capture that cannot be written is done, and survives a lock and a stop until it is written", async () => {
  const shop = await startMintingShop();
  const { result, unblockWrites } = await captureWhileBlocked(shop);
  expect(result).toMatchObject({ outcome: "done", status: 200, message: expect.stringContaining("The call ran") });
  expect((await shop.sp(["doctor"])).stdout).toContain("only in the daemon's memory");
  expect(await shop.sp(["stop"])).toMatchObject({ code: 1, stderr: expect.stringContaining("keeps running") });
  expect(await shop.operator.call("status")).toMatchObject({ locked: true });

  await shop.unlock();
  const { stdout } = await shop.approved(shop.sp(["http", "shop-read-test", "GET", "/ok/key"]));
  expect(stdout).toMatch(/^\{"key":"\[redacted]\*+"}/);
  await shop.operator.call("lock");
  expect(await readFromDisk(shop, "minted")).not.toBe(shop.key);
  unblockWrites();
  await waitUntil(async () => (await readFromDisk(shop, "minted")) === shop.key, "the write");
  expect([await shop.unlock(), await shop.isLogValid()]).toEqual(["", true]);
});

test("SIGTERM ends the daemon only after a pending capture is written", async () => {
  const shop = await startMintingShop();
  const daemon = await respawnDaemon(shop);
  const { unblockWrites } = await captureWhileBlocked(shop);
  process.kill(daemon.pid, "SIGTERM");
  await waitUntil(async () => (await shop.operator.call("status")).locked, "the lock");
  expect(await shop.sendRequest("GET", "/ok/1")).toBe("locked");
  unblockWrites();
  await daemon.exited;
  expect(await readFromDisk(shop, "minted")).toBe(shop.key);
});

test("a refresh token that cannot be written is written later, with no further call", async () => {
  const successor = generateToken();
  const tokens = JSON.stringify({ access_token: generateToken(), refresh_token: successor });
  const service = await startTestService(({ url }, response) => response.end(url === "/token" ? tokens : "ok"));
  const auth = { type: "oauth2", tokenUrl: `${service.url}/token`, clientId: "id", refreshToken: "refresh" };
  const sealpost = await startTestSealpost({
    catalog: createCatalog(service, { auth }),
    secrets: { refresh: generateToken() },
  });
  const unblockWrites = blockVaultWrites(sealpost);
  expect(await sealpost.approved(sealpost.sp(["http", "shop-read-test", "GET", "/ok/1"]))).toMatchObject({ code: 0 });
  await sealpost.operator.call("lock");
  unblockWrites();
  await waitUntil(async () => (await readFromDisk(sealpost, "refresh")) === successor, "the write");
});
