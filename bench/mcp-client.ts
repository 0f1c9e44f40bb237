import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";

/** A minimal MCP client over stdio, to keep the client's CPU use low. */
export async function connect(args: string[], options: { env: object; cwd?: string }) {
  const child = spawn(process.execPath, args, { ...options, stdio: ["pipe", "pipe", "ignore"] });
  const waiting = new Map();
  let nextId = 0;
  forEachLine(child.stdout, (line) => {
    const message = JSON.parse(line);
    waiting.get(message.id)?.(message.result ?? { isError: true, content: [{ text: line }] });
    waiting.delete(message.id);
  });
  const send = (message: object) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const request = (method: string, params: object = {}) =>
    new Promise((resolve) => {
      waiting.set(++nextId, resolve);
      send({ id: nextId, method, params });
    });
  const clientInfo = { name: "bench", version: "1" };
  await request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
  send({ method: "notifications/initialized" });
  const { tools } = await request("tools/list");
  return {
    tools,
    pid: child.pid,
    /** Throws unless the call returns at least `bytes` of text. */
    async call(name: string, toolArguments: object, bytes = 1): Promise<void> {
      const { isError, content } = await request("tools/call", { name, arguments: toolArguments });
      if (isError || content[0].text.length < bytes) throw new Error(`${name} gave ${content[0].text.slice(0, 500)}`);
    },
    async close(): Promise<void> {
      child.stdin.end();
      child.kill();
      await once(child, "exit");
    },
  };
}

/** Splits lines manually, because node:readline is slower than JSON.parse on a large response. */
function forEachLine(stream: Readable, take: (line: string) => void): void {
  let start = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = start + lines[0];
    start = lines.pop();
    for (const line of lines) take(line);
  });
}
