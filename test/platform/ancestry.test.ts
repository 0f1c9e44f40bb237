import { expect, test, vi } from "vitest";
import { findAgentProcess } from "../../src/gate/process-ancestry.ts";
import { platform } from "../../src/platform/platform.ts";

/** Returns the name of the agent for `ancestors` of `sp`, nearest first, as the platform interface reports them. */
function findAgentName(...ancestors) {
  const processes = [{ name: "sp" }, ...ancestors].map((fields, index) => ({ pid: 100 + index, ...fields }));
  vi.spyOn(platform, "getArguments").mockImplementation(
    (pid) => processes[pid - 100].argv ?? [processes[pid - 100].name],
  );
  vi.spyOn(platform, "readsTerminal").mockImplementation((pid) => processes[pid - 100].readsTerminal === true);
  return findAgentProcess(processes[0], processes.slice(1)).name;
}

test("npx is a launcher where its title changes only its arguments, as on macOS", () => {
  expect(findAgentName({ name: "node", argv: ["npm exec sealpost mcp", ""] }, { name: "claude" })).toBe("claude");
});

test("Claude Desktop is the agent of a server that its disclaimer helper starts", () => {
  expect(findAgentName({ name: "disclaimer" }, { name: "Claude" }, { name: "launchd" })).toBe("Claude");
});

test("commands share a session under a shell that reads a pipe", () => {
  expect(findAgentName({ name: "zsh" }, { name: "claude" })).toBe("zsh");
});

test("a command is its own session under a shell that reads a terminal", () => {
  expect(findAgentName({ name: "zsh", argv: ["-zsh"], readsTerminal: true }, { name: "login" })).toBe("sp");
});
