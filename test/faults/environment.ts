// Fixtures shared by the fault tests and the soak scripts. This file does not depend on Vitest.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { OperatorClient } from "../../src/client/operator.ts";
import { NODE_FLAGS, SINGLE_ARENA_ENV } from "../../src/daemon/start.ts";
import { deriveOperatorKey } from "../../src/vault/identity.ts";
import { SP, startSealpost } from "../support/sealpost.ts";
import { createShopCatalog, TOKEN } from "../support/shop.ts";
import { startService } from "../support/tls.ts";

/** Starts a service, and an unlocked daemon whose connection `shop-read-test` targets it. */
export async function openShop(handler = undefined, rules = {}) {
  const service = await startService(handler);
  const sealpost = await startSealpost({ catalog: createShopCatalog(service, rules), secrets: { token: TOKEN } });
  const { close } = sealpost;
  return Object.assign(sealpost, { service, close: () => close().finally(service.close) });
}

/**
 * Starts the daemon as `sp unlock` does, but as a child of this process and with the given options. `ready` resolves to
 * the alarms once `sealpost.operator` is connected, or to undefined if the daemon exited first.
 */
export function spawnDaemon(sealpost, { env = {}, wrapper = [], nodeOptions = [], dist = dirname(SP) } = {}) {
  const node = [process.execPath, ...NODE_FLAGS, ...nodeOptions];
  const [program, ...args] = [...wrapper, ...node, join(dist, "daemon.js"), "--home", sealpost.home.dir];
  const child = spawn(program, args, {
    env: { ...sealpost.env, ...SINGLE_ARENA_ENV, ...env },
    stdio: ["pipe", "pipe", "ignore"],
  });
  const exited = once(child, "exit");
  const startMessage = { identity: sealpost.identity.reveal(), restored: false, foreground: true };
  child.stdin.on("error", () => {}).write(`${JSON.stringify(startMessage)}\n`);
  const connectWhenReady = async () => {
    for await (const line of createInterface(child.stdout)) {
      const { error, alarms } = JSON.parse(line);
      if (error) throw Object.assign(new Error(), error);
      if (!alarms) continue;
      const operator = await OperatorClient.connect(sealpost.home, deriveOperatorKey(sealpost.identity)).catch(
        () => {},
      );
      if (!operator) return undefined;
      sealpost.operator.close();
      sealpost.operator = operator;
      return alarms;
    }
  };
  const kill = () => {
    child.kill("SIGKILL");
    return exited;
  };
  return { pid: child.pid, ready: connectWhenReady(), exited, kill };
}

/** Stops the daemon, and starts one through `spawnDaemon`. */
export async function respawnDaemon(sealpost, options) {
  await sealpost.sp(["stop"]);
  const daemon = spawnDaemon(sealpost, options);
  await daemon.ready;
  return daemon;
}
