import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runAgent } from "../support/agent-clients.ts";
import { startSealpost } from "../support/sealpost.ts";
import { startService } from "../support/tls.ts";

const LARGE_BODY = '{"id":"a1","state":"open"},\n'.repeat(2000);
let sealpost;
let service;

beforeAll(async () => {
  service = await startService((request, response) => response.end(request.url === "/large" ? LARGE_BODY : "ok"));
  const http = { url: service.url, ca: service.ca, allow: ["GET /*", "POST /*"] };
  sealpost = await startSealpost({ catalog: { connections: { orders: { purpose: "Orders", listed: true, http } } } });
});
afterAll(async () => {
  await sealpost.close();
  service.close();
});

describe.each(["claude-code", "codex"])("%s, after sp setup --instructions", (clientName) => {
  const results = {};
  let requests;

  beforeAll(async () => {
    await sealpost.sp(["setup", clientName, "--instructions"]);
    requests = await runAgent(sealpost, clientName, async ({ callTool }) => {
      const sendRequest = (method, path) => callTool("http_request", { connection: "orders", method, path });
      results.description = await callTool("describe");
      results.write = await sealpost.approved(sendRequest("POST", "/orders"));
      results.large = await sendRequest("GET", "/large");
    });
  });

  test("gives the model the instruction file", () => {
    expect(JSON.stringify(requests[0])).toMatch(/## Sealpost.*sp run --with/);
  });

  test("discovers a listed name", () => {
    expect(JSON.parse(results.description.body).listed).toMatchObject([{ name: "orders" }]);
  });

  test("makes a write without a prompt of its own", () => {
    expect(results.write).toMatchObject({ outcome: "done", status: 200 });
  });

  test("gives the model all of a result of the default size", () => {
    expect(results.large).toMatchObject({ truncated: true, hint: expect.stringContaining("save_to") });
    expect(results.large.body.includes(LARGE_BODY.slice(0, 24_000))).toBe(true);
  });
});
