// Sends WebSocket messages through the proxy in its environment. Each input line is a URL, and requests one measurement.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent } from "node:https";
import { createInterface } from "node:readline";
import { WebSocket } from "ws";
import { measureRate } from "./harness.ts";
import { generateJson } from "./upstream.ts";

const CONCURRENCY = 32;
const { HTTPS_PROXY, SSL_CERT_FILE } = process.env;
const agent = new Agent({ proxyEnv: { HTTPS_PROXY }, ca: readFileSync(SSL_CERT_FILE) });
const message = generateJson(1000).toString();

for await (const line of createInterface(process.stdin)) {
  const socket = new WebSocket(JSON.parse(line), { agent, perMessageDeflate: false });
  await once(socket, "open");
  const echoHandlers: (() => void)[] = [];
  socket.on("message", () => echoHandlers.shift()?.());
  const sendMessage = (): Promise<void> =>
    new Promise((resolve) => {
      echoHandlers.push(resolve);
      socket.send(message);
    });
  console.log(await measureRate(CONCURRENCY, sendMessage));
  socket.close();
}
