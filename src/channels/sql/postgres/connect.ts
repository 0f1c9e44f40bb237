import type { Duplex } from "node:stream";
import pg from "pg";
import type { Secret } from "../../../crypto/secret.ts";
import { getSystemCode } from "../../../errors/errors.ts";
import { CONNECT_TIMEOUT_MS, createConnectError, createLoginError, type OpenSocket } from "../socket.ts";
import type { SqlConnection } from "../types.ts";

const INVALID_PASSWORD = "28P01";

/**
 * Returns a client that has verified the server's certificate and host name, and then authenticated. Its encoding is
 * UTF-8. `onParameter` receives each ParameterStatus. Throws a `SealpostError`. The client ignores `error` events, so
 * listen for `end`; close it with `client.connection.stream.destroy()`.
 */
export async function connectPostgres(
  connection: SqlConnection,
  password: Secret,
  openSocket: OpenSocket,
  onParameter?: (name: string, value: string) => void,
): Promise<pg.Client> {
  const socket = await openSocket();
  const client = new pg.Client({
    ...getTransportOptions(connection, socket),
    database: connection.database,
    user: connection.user,
    password: () => password.reveal(),
    application_name: "sealpost",
    enableChannelBinding: !connection.insecure,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
  });
  client.on("error", () => {});
  client.connection.on("parameterStatus", ({ parameterName, parameterValue }) =>
    onParameter?.(parameterName, parameterValue),
  );
  try {
    await client.connect();
    return client;
  } catch (error) {
    socket.destroy();
    if (getSystemCode(error) === INVALID_PASSWORD) throw createLoginError((error as Error).message, connection);
    throw createConnectError(error, connection);
  }
}

/** Asks the server to cancel the statement that `client` is running. Never rejects. */
export async function cancelStatement(
  client: pg.Client,
  connection: SqlConnection,
  openSocket: OpenSocket,
): Promise<void> {
  const socket = await openSocket().catch(() => undefined);
  if (!socket) return;
  const { processID, secretKey } = client as unknown as { processID: number; secretKey: number };
  const canceller = new pg.Connection(getTransportOptions(connection, socket)) as pg.Connection & UntypedMethods;
  const { promise, resolve } = Promise.withResolvers<unknown>();
  const timer = setTimeout(resolve, CONNECT_TIMEOUT_MS).unref();
  const sendRequest = (): void => canceller.cancel(processID, secretKey);
  canceller.on("error", resolve).on("end", resolve).on("sslconnect", sendRequest);
  canceller.on("connect", () => (connection.insecure ? sendRequest() : canceller.requestSsl()));
  canceller.connect(connection.port, connection.host);
  await promise;
  clearTimeout(timer);
  socket.destroy();
}

interface UntypedMethods {
  connect(port: number, host: string): void;
  requestSsl(): void;
  cancel(processId: number, secretKey: number): void;
}

function getTransportOptions({ host, port, ca, insecure }: SqlConnection, socket: Duplex): pg.ClientConfig {
  // pg expects a `net.Socket` that is not connected yet.
  const stream = Object.assign(socket, {
    setNoDelay: (): void => {},
    connect: (): void => process.nextTick(() => socket.emit("connect")),
  });
  // `rejectUnauthorized` is explicit, or NODE_TLS_REJECT_UNAUTHORIZED would decide.
  return { host, port, stream: () => stream, ssl: insecure ? false : { ca, rejectUnauthorized: true } };
}
