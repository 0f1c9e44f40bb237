import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { FrontendConnection } from "../../src/daemon/agent-socket.ts";
import { openFrontend, READ } from "./fixture.ts";
import { GateHarness, useGateHarness } from "./harness.ts";

useGateHarness();

test("an exception on the agent socket returns internal_error and records its cause", async () => {
  const { gate, records } = new GateHarness();
  const directory = mkdtempSync(join(tmpdir(), "sp-"));
  const agentSocket = join(directory, "agent.sock");
  const server = createServer((socket) => new FrontendConnection(socket, gate, directory)).listen(agentSocket);
  onTestFinished(() => {
    server.close();
    rmSync(directory, { recursive: true, force: true });
  });
  await once(server, "listening");
  vi.spyOn(gate.sessions, "registerClient").mockImplementation(() => {
    throw new RangeError("index out of range");
  });
  expect(await openFrontend({ home: { agentSocket } }).call(READ)).toMatchObject({ code: "internal_error" });
  expect(records).toMatchObject([{ code: "internal_error", cause: expect.stringContaining("index out of range") }]);
});
