import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";

/**
 * Starts a TCP relay on loopback that simulates a link to `targetPort` with a round trip of `roundTripMs`, including the
 * round trip of the TCP handshake. It has no bandwidth limit or flow control, so use it for small transfers.
 */
export async function startRelay(targetPort: number, roundTripMs: number) {
  const sockets = new Set<Socket>();
  const options = { noDelay: true, allowHalfOpen: true };
  const server = createServer(options, (client) => {
    const upstream = connect({ host: "127.0.0.1", port: targetPort, ...options });
    for (const socket of [client, upstream]) sockets.add(socket.once("close", () => sockets.delete(socket)));
    forwardWithDelay(upstream, client, roundTripMs / 2);
    client.on("error", () => upstream.destroy());
    setTimeout(() => forwardWithDelay(client, upstream, roundTripMs / 2), roundTripMs);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = (): void => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  return { port: server.address().port as number, close };
}

/** Timers of equal duration fire in order, so the chunks keep theirs. */
function forwardWithDelay(source: Socket, destination: Socket, delayMs: number): void {
  source.on("data", (chunk) => setTimeout(() => destination.write(chunk), delayMs));
  source.on("end", () => setTimeout(() => destination.end(), delayMs));
  source.on("error", () => setTimeout(() => destination.destroy(), delayMs));
}
