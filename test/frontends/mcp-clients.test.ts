import { expect, test } from "vitest";
import { createGetArguments, useShop } from "../support/shop.ts";

const shop = useShop({ "/ok/large": (_request, response) => response.end('{"a":"b"},\n'.repeat(5000)) });

test("the instructions say when to use sp run", async () => {
  const { client } = await shop.mcp();
  expect(client.getInstructions()).toMatch(/git clone or push.*`sp run --with/);
});

test("every tool, including a typed one, has every annotation", async () => {
  const [untyped, typed] = await Promise.all([shop.mcp(), shop.mcp(["--with", "restart"], { ownAgent: true })]);
  const announced = new Promise((resolve) =>
    typed.client.setNotificationHandler("notifications/tools/list_changed", resolve),
  );
  await Promise.all([shop.approved(typed.call("describe")), announced]);
  const tools = [...(await untyped.client.listTools()).tools, ...(await typed.client.listTools()).tools];
  expect(tools.map(({ name }) => name)).toContain("restart");
  for (const { name, annotations } of tools) {
    const isLocal = name === "describe" || name === "cancel";
    expect(annotations, name).toEqual({
      title: expect.any(String),
      readOnlyHint: name === "describe",
      destructiveHint: !isLocal,
      idempotentHint: isLocal,
      openWorldHint: !isLocal,
    });
  }
});

test("a call that waits for approval sends progress notifications", async () => {
  const { client } = await shop.mcp([], { ownAgent: true });
  const { promise: progress, resolve: onprogress } = Promise.withResolvers();
  const call = client.callTool({ name: "http_request", arguments: createGetArguments("/ok/1") }, { onprogress });
  expect(await progress).toMatchObject({ progress: 1, message: expect.stringContaining("sp watch") });
  expect((await shop.approved(call)).content[0].text).toContain('"outcome":"done"');
});

test("a default result is under 40,000 characters as JSON, and says how to get the rest", async () => {
  const { call } = await shop.mcp([], { ownAgent: true });
  const result = await shop.approved(call("http_request", createGetArguments("/ok/large")));
  expect(result).toMatchObject({ truncated: true, hint: expect.stringContaining("save_to") });
  expect(JSON.stringify(result).length).toBeLessThan(40_000);
});
