import { afterAll, beforeAll, expect, test } from "vitest";
import { pinAllTools, startEverythingServer } from "../mcp/servers.ts";
import { runAgent } from "../support/agent-clients.ts";
import { startSealpost } from "../support/sealpost.ts";

let sealpost: Awaited<ReturnType<typeof startSealpost>>;
let server: Awaited<ReturnType<typeof startEverythingServer>>;

beforeAll(async () => {
  server = await startEverythingServer();
  const everything = { purpose: "Reference", listed: true, mcp: { ...server.config, allow: ["echo"] } };
  sealpost = await startSealpost({ catalog: { connections: { everything } } });
  await pinAllTools(sealpost);
});
afterAll(async () => {
  await sealpost?.close();
  server?.close();
});

// Codex replaces each hyphen in the name that it gives the model.
test.each([
  ["claude-code", "everything--echo"],
  ["codex", "everything__echo"],
])("%s calls a server's tool as %s", async (clientName, toolName) => {
  await sealpost.sp(["setup", clientName, "--with", "everything"]);
  await runAgent(sealpost, clientName, async ({ callTool }) => {
    const result = await sealpost.approved(callTool(toolName, { message: "hello" }));
    expect(result).toMatchObject({ outcome: "done", body: expect.stringContaining("Echo: hello") });
  });
});
