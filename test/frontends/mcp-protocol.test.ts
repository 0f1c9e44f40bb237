import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { SP, waitUntil } from "../support/sealpost.ts";
import { createGetArguments, useShop } from "../support/shop.ts";

const shop = useShop({
  "/ok/endless": (_request, response) => response.write("the start of a download"),
  "/ok/escapes": (_request, response) => response.end("\x1b".repeat(3_000_000)),
});

const clientInfo = { name: "raw", version: "1" };
const createInitializeRequest = (protocolVersion) => ({
  id: 0,
  method: "initialize",
  params: { protocolVersion, capabilities: {}, clientInfo },
});
const createHttpCall = (id, args) => ({ id, method: "tools/call", params: { name: "http_request", arguments: args } });

/** Starts `sp mcp` without a client SDK. `send` writes its messages in one chunk, and returns the next response. */
function startRawClient() {
  const child = spawn(process.execPath, [SP, "mcp"], { env: shop.env, cwd: shop.cwd });
  onTestFinished(() => void child.kill("SIGKILL"));
  child.stdin.on("error", () => {});
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const write = (...messages) =>
    child.stdin.write(messages.map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`).join(""));
  const send = async (...messages) => {
    write(...messages);
    return JSON.parse((await lines.next()).value);
  };
  return { child, write, send };
}

const INITIALIZED = { method: "notifications/initialized" };

async function startGrantedClient(handshake) {
  await shop.grant("shop-read-test");
  return startInitializedClient(handshake);
}

async function startInitializedClient(handshake = [INITIALIZED]) {
  const client = startRawClient();
  await client.send(createInitializeRequest("2025-06-18"));
  await client.send(...handshake, { id: "ping", method: "ping" });
  return client;
}

test.each([
  ["2024-11-05", "2024-11-05"],
  ["2025-03-26", "2025-03-26"],
  ["2025-06-18", "2025-06-18"],
  ["2025-11-25", "2025-11-25"],
  ["2020-01-01", "2025-11-25"],
])(
  "a client of revision %s negotiates %s and receives JSON-RPC errors for invalid requests",
  async (requested, negotiated) => {
    const { send } = startRawClient();
    expect((await send(createInitializeRequest(requested))).result.protocolVersion).toBe(negotiated);
    expect((await send(INITIALIZED, { id: 1, method: "ping" })).result).toEqual({});
    expect((await send({ id: 2, method: "resources/list" })).error.code).toBe(-32601);
    expect((await send({ id: 3, method: "tools/call", params: { name: "absent" } })).error.code).toBe(-32602);
    for (const params of [
      undefined,
      { name: 1 },
      { name: "describe", arguments: [] },
      { name: "wait", arguments: "a" },
    ]) {
      expect((await send({ id: 4, method: "tools/call", params })).error.code).toBe(-32602);
    }
  },
);

test("revision 2026-07-28 needs no handshake, and a later revision receives the supported list", async () => {
  const createMeta = (version) => {
    const claims = { protocolVersion: version, clientCapabilities: {}, clientInfo };
    return Object.fromEntries(Object.entries(claims).map(([key, value]) => [`io.modelcontextprotocol/${key}`, value]));
  };
  const createListRequest = (version) => ({ id: 1, method: "tools/list", params: { _meta: createMeta(version) } });
  const createCallRequest = (version) => ({
    id: 2,
    method: "tools/call",
    params: { name: "describe", _meta: createMeta(version) },
  });
  const { send } = startRawClient();
  const { result } = await send(createListRequest("2026-07-28"));
  expect(result).toMatchObject({ resultType: "complete", ttlMs: expect.any(Number), cacheScope: "private" });
  expect(result.tools).toHaveLength(9);
  expect((await send(createCallRequest("2026-07-28"))).result).toMatchObject({ resultType: "complete" });
  expect((await send(createCallRequest("2099-01-01"))).error.data.supported).toContain("2026-07-28");
  expect((await startRawClient().send(createListRequest("2099-01-01"))).error.data.supported).toContain("2026-07-28");
});

// Without the `initialized` notification, the SDK dispatches every call.
test.each([
  ["direct", [INITIALIZED]],
  ["SDK", []],
])("cancelling a call on the %s path suppresses its response and removes its file", async (_path, handshake) => {
  const { send, write } = await startGrantedClient(handshake);
  const file = join(shop.cwd, "half");
  write(createHttpCall(1, createGetArguments("/ok/endless", { save_to: "half" })));
  await waitUntil(() => statSync(file, { throwIfNoEntry: false })?.size, "the download to begin");
  write({ method: "notifications/cancelled", params: { requestId: 1 } });
  await waitUntil(() => !existsSync(file), "the file to be removed");
  expect((await send(createHttpCall(2, createGetArguments("/ok/2")))).id).toBe(2);
});

test("the direct path and the SDK path return the same response", async () => {
  const clients = [await startGrantedClient(), await startInitializedClient([])];
  for (const params of [{ name: "describe" }, { name: "describe", arguments: { unknown: 1 } }, { name: "absent" }]) {
    const [direct, dispatched] = await Promise.all(
      clients.map(({ send }) => send({ id: "call", method: "tools/call", params })),
    );
    const [directText, dispatchedText] = [direct, dispatched].map((response) =>
      JSON.stringify(response).replace(/r[0-9a-f]{16}/, "REQUEST_ID"),
    );
    expect(JSON.parse(directText)).toEqual(JSON.parse(dispatchedText));
  }
});

test.each([
  ["the end of input", (child) => child.stdin.end()],
  ["SIGTERM", (child) => child.kill("SIGTERM")],
])("%s removes an incomplete save_to file", async (_how, end) => {
  const { child, write } = await startGrantedClient();
  const file = join(shop.cwd, "half");
  write(createHttpCall(1, createGetArguments("/ok/endless", { save_to: "half" })));
  await waitUntil(() => statSync(file, { throwIfNoEntry: false })?.size, "the download to begin");
  end(child);
  await once(child, "exit");
  expect(existsSync(file)).toBe(false);
});

test("a message over 64 MiB exits the server with status 1 and a hint", async () => {
  const { child, send, write } = await startGrantedClient();
  await send(createHttpCall(1, createGetArguments("/ok/1")));
  write(createHttpCall(2, createGetArguments("/ok/1", { body: "x".repeat(65 << 20) })));
  await waitUntil(() => child.exitCode !== null || child.stderr.readableLength > 0, "the server to exit");
  expect(Buffer.concat(await child.stderr.toArray()).toString()).toContain("body_file");
  expect(await waitUntil(() => child.exitCode)).toBe(1);
});

test("a result stays below the 10 MiB at which the official client disconnects", async () => {
  await shop.grant("shop-read-test");
  const result = await (await shop.mcp()).call(
    "http_request",
    createGetArguments("/ok/escapes", { max_bytes: 4_000_000 }),
  );
  expect(result).toMatchObject({ outcome: "done", truncated: true, hint: expect.stringContaining("save_to") });
});
