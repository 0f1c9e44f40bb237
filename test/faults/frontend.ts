import { once } from "node:events";
import { connect } from "node:net";
import { AgentClient } from "../../src/client/agent.ts";
import { WIRE_VERSION } from "../../src/protocol/messages.ts";
import { Frame, Wire } from "../../src/protocol/wire.ts";

export const createHttpCall = (method, path, overrides = {}) => ({
  kind: "http",
  connection: "shop-read-test",
  method,
  path,
  ...overrides,
});

/** Connects the frontends' `AgentClient` from this process. `call` resolves to the result with its `body`. */
export function openFrontend(socketPath, names = ["shop-read-test"]) {
  const client = new AgentClient(socketPath, { frontend: "mcp", names });
  const call = (agentCall, body = undefined) =>
    new Promise((resolve) => {
      const chunks = [];
      client.call({ call: agentCall }, typeof body === "string" ? Buffer.from(body) : body, {
        head: () => {},
        write: (_stream, chunk) => chunks.push(chunk) > 0,
        end: (result) => resolve({ ...result, body: Buffer.concat(chunks) }),
      });
    });
  return { client, call, close: () => client.close() };
}

/** Opens a connection that sends arbitrary frames. `results` maps each call id to its result. */
export function openWire(socketPath, hello = {}) {
  const socket = connect(socketPath);
  const results = new Map();
  const wire = new Wire(socket, (kind, id, payload) => {
    if (kind !== Frame.result) return;
    results.set(id, JSON.parse(payload.toString()));
    socket.emit(`result ${id}`);
  });
  if (hello) wire.send(Frame.hello, 0, { version: WIRE_VERSION, frontend: "mcp", waitS: 45, ...hello });
  const closed = new Promise((resolve) => socket.once("close", resolve));
  /** Resolves to undefined if the daemon closes the connection first. */
  const waitForResult = async (id) => {
    if (!results.has(id)) await Promise.race([once(socket, `result ${id}`).catch(() => {}), closed]);
    return results.get(id);
  };
  return { socket, wire, results, waitForResult, closed };
}
