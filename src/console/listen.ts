import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { createInvalidRequestError, getSystemCode } from "../errors/errors.ts";

const REQUEST_TIMEOUT_MS = 10_000;
const IPV6_UNAVAILABLE_CODES = ["EADDRNOTAVAIL", "EAFNOSUPPORT"];

/**
 * Binds `requestedPort` (0 for any free port) on both loopback addresses, and returns the bound port. A browser may
 * resolve `localhost` to either, so another program bound to the other address would receive the passphrase.
 */
export async function listenOnLoopback(
  requestedPort: number,
  listener: RequestListener,
  maxConnections = Number.POSITIVE_INFINITY,
): Promise<number> {
  const startServer = async (port: number, host: string): Promise<Server> => {
    const server = createServer({ requestTimeout: REQUEST_TIMEOUT_MS, headersTimeout: REQUEST_TIMEOUT_MS }, listener);
    server.maxConnections = maxConnections;
    await once(server.listen(port, host), "listening");
    return server;
  };
  const ipv4Server = await startServer(requestedPort, "127.0.0.1").catch(throwListenError);
  const { port } = ipv4Server.address() as AddressInfo;
  await startServer(port, "::1").catch((error) => {
    if (IPV6_UNAVAILABLE_CODES.includes(getSystemCode(error) ?? "")) return;
    ipv4Server.close();
    throwListenError(error);
  });
  return port;
}

function throwListenError(error: unknown): never {
  const code = getSystemCode(error);
  throw createInvalidRequestError(
    code === "EADDRINUSE"
      ? "Another program is listening on that port. Do not type the passphrase into its page."
      : `The console cannot listen on that port (${code}).`,
    "Run `sp console` without --port, to use a free port.",
  );
}
