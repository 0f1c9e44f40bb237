// A minimal stateless MCP server, so that the benchmark measures the clients. Its arguments: a TLS directory and a port.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";

const [directory, port] = process.argv.slice(2);
const [cert, key] = ["cert.pem", "key.pem"].map((name) => readFileSync(join(directory, name)));
const inputSchema = { type: "object", properties: { bytes: { type: "integer" }, index: { type: "integer" } } };
const RESULTS = {
  initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "b", version: "1" } },
  "tools/list": { tools: [{ name: "read", inputSchema }] },
};
const toolResults = new Map<number, string>();

/** Returns the serialized result whose text is the file that `Upstream.serve(bytes)` wrote. */
function getToolResult(bytes: number): string {
  return toolResults.getOrInsertComputed(bytes, () =>
    JSON.stringify({ content: [{ type: "text", text: readFileSync(join(directory, `files/${bytes}`), "utf8") }] }),
  );
}

createServer({ cert, key }, async (request, response) => {
  if (request.url !== "/mcp") return response.writeHead(404).end();
  if (request.headers.authorization !== `Bearer ${process.env.TOKEN}`) return response.writeHead(401).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method, params } = JSON.parse(Buffer.concat(await request.toArray()).toString());
  if (id === undefined) return response.writeHead(202).end();
  const result = method === "tools/call" ? getToolResult(params.arguments.bytes) : JSON.stringify(RESULTS[method]);
  const outcome = result ? `"result":${result}` : '"error":{"code":-32601,"message":"Method not found"}';
  response.setHeader("content-type", "application/json");
  return response.end(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},${outcome}}`);
}).listen(Number(port), "127.0.0.1", () => console.log("listening"));
