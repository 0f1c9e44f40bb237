import { once } from "node:events";
import { createServer } from "node:net";

/** An HTTP/1.1 service on loopback that writes exactly the bytes that `routes.get(path)(request)` returns. */
export async function startRawService() {
  const routes = new Map();
  const requests = [];
  const server = createServer((socket) => {
    let received = "";
    socket.setEncoding("latin1").on("error", () => {});
    socket.on("data", (text) => {
      received += text;
      const headEnd = received.indexOf("\r\n\r\n");
      if (headEnd < 0) return;
      const [requestLine, ...lines] = received.slice(0, headEnd).split("\r\n");
      const [method, path] = requestLine.split(" ");
      const headers = Object.fromEntries(
        lines.map((line) => [line.slice(0, line.indexOf(":")).toLowerCase(), line.slice(line.indexOf(":") + 2)]),
      );
      const requestEnd = headEnd + 4 + Number(headers["content-length"] ?? 0);
      if (received.length < requestEnd) return;
      const request = { method, path, headers, body: received.slice(headEnd + 4, requestEnd) };
      received = received.slice(requestEnd);
      requests.push(request);
      socket.write(routes.get(path.split("?")[0])(request));
    });
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const url = `http://localhost:${server.address().port}`;
  return {
    url,
    requests,
    /** Serves `response` at `path`, and returns its URL. A function computes it from the request. */
    addRoute(path, response) {
      routes.set(path, (request) =>
        serializeResponse(typeof response === "function" ? response(request) : response, request),
      );
      return url + path;
    },
  };
}

/** `headers` are lines with one character per byte. A 200 response honours a single `Range`. */
function serializeResponse({ interim = "", status = "200 OK", headers = [], body = "", chunkSize = 0 }, request) {
  let bytes = Buffer.from(body);
  let statusLine = status;
  const lines = [...headers];
  const [, from, to] = /^bytes=(\d*)-(\d*)$/.exec(request.headers.range) ?? [];
  if (to !== undefined && status.startsWith("200")) {
    const first = from ? Number(from) : Math.max(0, bytes.length - Number(to));
    const getLastRequest = Math.min(from && to ? Number(to) : Infinity, bytes.length - 1);
    statusLine = "206 Partial Content";
    lines.push(`Content-Range: bytes ${first}-${getLastRequest}/${bytes.length}`);
    bytes = bytes.subarray(first, getLastRequest + 1);
  }
  const hasBody = !/^(204|304)/.test(status);
  if (hasBody) lines.unshift(chunkSize ? "Transfer-Encoding: chunked" : `Content-Length: ${bytes.length}`);
  const head = Buffer.from(`${interim}${[`HTTP/1.1 ${statusLine}`, ...lines].join("\r\n")}\r\n\r\n`, "latin1");
  if (request.method === "HEAD" || !hasBody) return head;
  if (!chunkSize) return Buffer.concat([head, bytes]);
  const parts = [head];
  for (let offset = 0; offset < bytes.length; offset += chunkSize) {
    const chunk = bytes.subarray(offset, offset + chunkSize);
    parts.push(Buffer.from(`${chunk.length.toString(16)}\r\n`), chunk, Buffer.from("\r\n"));
  }
  return Buffer.concat([...parts, Buffer.from("0\r\n\r\n")]);
}
