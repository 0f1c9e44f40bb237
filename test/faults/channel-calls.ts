// The agent's side of each channel's adapter. The soak's sessions bundle this file, so it starts no server.
import { once } from "node:events";
import { createServer } from "node:net";
import pg from "pg";
import { PostgresFrontend } from "../../src/frontends/postgres/frontend.ts";
import { createCloseMessage, MessageDecoder } from "../../src/protocol/message-stream.ts";

/** Selects one of a channel's two connections, which differ only in the list that holds their rules. */
export type RuleList = "allow" | "ask";

export interface Route {
  /** The result of `openFrontend`. */
  frontend;
  connection: string;
  /** The `address` of the channel's target. */
  address?: string;
}

const INSERT = "INSERT INTO labels VALUES ($1)";

/** Each function performs one mutating action, for which the target records `label`, and resolves to its result. */
export const CHANNEL_CALLS = {
  sql: ({ frontend, connection }, label) =>
    frontend.call({ kind: "sql", connection, sql: INSERT, params: [label], write: true }),
  postgres: (route, label) => usePostgresClient(route, (client) => client.query(INSERT, [label])),
  "mcp-remote": ({ frontend, connection }, label) =>
    frontend.call({ kind: "mcp", connection, tool: "record" }, JSON.stringify({ label })),
  async "mcp-local"(route, label) {
    const code = `fetch("${route.address}/record/${label}", { method: "POST" }).then(({ status }) => status)`;
    const result = await evaluateOnLocalServer(route, code);
    // The tool reports the failure of its own request as text.
    const isDelivered = result.outcome !== "done" || result.body.includes("204");
    return isDelivered ? result : { outcome: "failed", code: "undelivered", message: String(result.body) };
  },
  websocket(route, label) {
    const { pendingCall, result } = openWebSocket(route, `/record/${label}`, ({ type }) => {
      if (type === "text") pendingCall.sendMessage(createCloseMessage(1000));
    });
    return result;
  },
  sftp: ({ frontend, connection, address }, label) =>
    frontend.call({ kind: "ssh-copy", connection, direction: "put", remotePath: `${address}/${label}` }, label),
} satisfies Record<string, (route: Route, label: string) => Promise<unknown>>;

export type ChannelName = keyof typeof CHANNEL_CALLS;

export const getConnectionName = (channel: ChannelName, list: RuleList) => `${channel}-${list}`;

export function evaluateOnLocalServer({ frontend, connection }: Route, code: string) {
  return frontend.call({ kind: "mcp", connection, tool: "run" }, JSON.stringify({ code }));
}

/** Opens a WebSocket as `sp run` does. `opened` resolves when the service has accepted it. */
export function openWebSocket({ frontend, connection }: Route, path: string, onMessage) {
  const [opened, ended, decoder] = [Promise.withResolvers(), Promise.withResolvers(), new MessageDecoder()];
  const message = { call: { kind: "http", connection, method: "WS", path }, output: "file", hasInput: true };
  const pendingCall = frontend.client.call(message, undefined, {
    head: opened.resolve,
    write(_stream, chunk) {
      for (const received of decoder.decodeChunk(chunk)) onMessage(received);
      return true;
    },
    end: ended.resolve,
  });
  return { pendingCall, opened: opened.promise, result: ended.promise };
}

/** Runs the PostgreSQL frontend of `sp run` in this process, on a loopback port. */
export async function servePostgresFrontend({ frontend, connection }: Route) {
  const postgres = new PostgresFrontend(frontend.client, [connection]);
  const server = createServer({ noDelay: true }, (socket) => postgres.accept(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { host: "127.0.0.1", port: server.address().port, close: () => server.close() };
}

/** Passes a connected `pg` client to `use`, and converts its completion to a result. */
export async function usePostgresClient(route: Route, use) {
  const { host, port, close } = await servePostgresFrontend(route);
  const client = new pg.Client({ host, port, user: "sealpost", database: route.connection, ssl: false });
  try {
    await use(await client.on("error", () => {}).connect());
    return { outcome: "done" };
  } catch ({ message }) {
    return { outcome: "failed", code: /sealpost: (\w+)/.exec(message)?.[1] ?? "client_error", message };
  } finally {
    await client.end();
    close();
  }
}
