import { dirname } from "node:path";
import { expect, test } from "vitest";
import { WIRE_VERSION } from "../../src/protocol/messages.ts";
import { buildPatchedCopy } from "../drill/fixture.ts";
import { createGetArguments } from "../support/shop.ts";
import { respawnDaemon, spawnDaemon } from "./environment.ts";
import { startShopWithFrontend } from "./fixture.ts";

test("only one of several concurrently started daemons serves the home", async () => {
  const shop = await startShopWithFrontend();
  await shop.sp(["stop"]);
  const daemons = [spawnDaemon(shop), spawnDaemon(shop)];
  const startResults = await Promise.all(daemons.map(({ ready }) => ready.catch(({ code }) => code)));
  expect(startResults).toEqual(expect.arrayContaining([[], "busy"]));
  expect((await shop.operator.call("status")).pid).toBe(daemons[startResults[0] === "busy" ? 1 : 0].pid);

  await shop.sp(["stop"]);
  const unlockResults = await Promise.all([1, 2, 3].map(() => shop.asOperator(["unlock"])));
  expect(unlockResults.map(({ code, stderr }) => [code, stderr])).toEqual(Array(3).fill([0, ""]));
  await shop.unlock();
  await shop.grantAccess();
  expect([await shop.sendRequest("GET", "/ok/1"), await shop.isLogValid()]).toEqual(["done", true]);
});

test("a frontend reports version_mismatch until unlock replaces the older daemon", async () => {
  const shop = await startShopWithFrontend();
  const olderProgram = await buildPatchedCopy([
    ["protocol/messages.ts", `WIRE_VERSION = ${WIRE_VERSION}`, "WIRE_VERSION = 0"],
  ]);
  const oldDaemon = await respawnDaemon(shop, { dist: dirname(olderProgram) });
  const frontend = await shop.mcp();
  expect(await frontend.call("http_request", createGetArguments("/ok/1"))).toMatchObject({
    outcome: "failed",
    code: "version_mismatch",
  });
  const upload = await shop.sp(["http", "shop-read-test", "PUT", "/ok/1", "--body-file", "-"], {
    input: Buffer.alloc(4e6),
  });
  expect(upload).toMatchObject({ code: 69, stderr: expect.stringContaining("different versions") });
  expect((await shop.sp(["lock"])).code).toBe(0);
  await shop.unlock();
  await oldDaemon.exited;
  expect(await shop.approved(frontend.call("http_request", createGetArguments("/ok/2")))).toMatchObject({
    outcome: "done",
  });
  expect(shop.listReceivedPaths()).toEqual(["/ok/2"]);
});
