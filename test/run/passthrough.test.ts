import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { connect, createServer } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { Passthrough } from "../../src/frontends/proxy/passthrough.ts";
import { parsePassRule } from "../../src/system/hosts.ts";

vi.mock("node:dns/promises", () => ({ lookup: async () => [{ address: "127.0.0.1", family: 4 }] }));

async function startServer(handler) {
  const server = createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  return server.address().port;
}

test("rejects a subdomain of a --pass wildcard that resolves to loopback", async () => {
  const port = await startServer((socket) => socket.end("reached"));
  const passthrough = new Passthrough({}, [parsePassRule(`*.localhost:${port}`)]);
  const proxyPort = await startServer((socket) => passthrough.tunnel({ host: "name.localhost", port }, socket));
  const response = Buffer.concat(await connect(proxyPort, "127.0.0.1").toArray()).toString();
  expect(response).toMatch(/^HTTP\/1.1 502.*leads to a private address/s);
});

test("forwards non-ASCII response header bytes unchanged", async () => {
  const port = await startServer((socket) => socket.resume().end("HTTP/1.1 200 OK\r\nX-Name: café\r\n\r\nbody"));
  const passthrough = new Passthrough({}, undefined);
  const proxy = createHttpServer((request, response) =>
    passthrough.forward(new URL(`http://127.0.0.1:${port}`), "/", request, response),
  );
  const client = connect(await startServer((socket) => proxy.emit("connection", socket)), "127.0.0.1");
  client.write("GET / HTTP/1.0\r\n\r\n");
  expect(Buffer.concat(await client.toArray()).toString()).toContain("X-Name: café\r\n");
});
