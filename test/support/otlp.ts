import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import * as z from "zod";

// The part of ExportLogsServiceRequest that Sealpost sends, in OTLP's JSON encoding.
const integerSchema = z.string().regex(/^\d+$/);
const valueSchema = z.union([
  z.strictObject({ stringValue: z.string().refine((text) => text.isWellFormed()) }),
  z.strictObject({ intValue: integerSchema }),
  z.strictObject({ boolValue: z.boolean() }),
]);
const attributesSchema = z
  .array(z.strictObject({ key: z.string(), value: valueSchema }))
  .transform((pairs) => Object.fromEntries(pairs.map(({ key, value }) => [key, Object.values(value)[0]])));
const logRecordSchema = z.strictObject({
  timeUnixNano: integerSchema,
  observedTimeUnixNano: integerSchema,
  severityNumber: z.int().min(1).max(24),
  severityText: z.string(),
  body: valueSchema,
  attributes: attributesSchema,
});
const scopeLogsSchema = z.strictObject({
  scope: z.strictObject({ name: z.string() }),
  logRecords: z.array(logRecordSchema).min(1),
});
const requestSchema = z.strictObject({
  resourceLogs: z.array(
    z.strictObject({ resource: z.strictObject({ attributes: attributesSchema }), scopeLogs: z.array(scopeLogsSchema) }),
  ),
});

/**
 * An OTLP/HTTP receiver for logs on loopback. Pass `url` to `sp audit log --otlp`. `stop` simulates an outage, and
 * `start` listens on the same port again.
 */
export async function startOtlpReceiver() {
  let port = 0;
  const receiver = {
    url: "",
    /** Each accepted log record, with `attributes` and `resource` as objects, and the audit record as `entry`. */
    records: [],
    /** The `headers` and arrival `time` of each request. */
    requests: [],
    /** Responses for the next requests: `{ status, headers, body }`, or a function that returns one. Only 200 accepts. */
    responses: [],
    async start() {
      await once(server.listen(port, "127.0.0.1"), "listening");
      port = server.address().port;
      receiver.url = `http://127.0.0.1:${port}`;
    },
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      // Each response closes its connection, so a request that is in progress is still acknowledged.
      server.closeIdleConnections();
      await closed;
    },
  };

  async function handleRequest(request) {
    const parsed = requestSchema.safeParse(await json(request).catch(() => undefined));
    receiver.requests.push({ headers: request.headers, time: performance.now() });
    if (request.method !== "POST" || request.url !== "/v1/logs") return { status: 404 };
    if (request.headers["content-type"] !== "application/json") return { status: 415 };
    if (!parsed.success) return { status: 400, body: { message: z.prettifyError(parsed.error) } };
    const scripted = receiver.responses.shift() ?? { status: 200 };
    const response = typeof scripted === "function" ? await scripted() : scripted;
    if (response.status !== 200) return response;
    for (const { resource, scopeLogs } of parsed.data.resourceLogs) {
      for (const record of scopeLogs.flatMap(({ logRecords }) => logRecords))
        receiver.records.push({ ...record, resource: resource.attributes, entry: JSON.parse(record.body.stringValue) });
    }
    return response;
  }

  const server = createServer(async (request, response) => {
    const { status, headers, body = {} } = await handleRequest(request);
    response.writeHead(status, { "content-type": "application/json", connection: "close", ...headers });
    response.end(JSON.stringify(body));
  });
  await receiver.start();
  return receiver;
}
