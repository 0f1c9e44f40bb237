// The vendors' CLIs read the entry from `sp setup` and start `sp mcp`. They are large, so this runs on request:
//   npm install --prefix /tmp/clients @anthropic-ai/claude-code @openai/codex @google/gemini-cli
//   MCP_CLIENTS=/tmp/clients/node_modules/.bin npx vitest run test/onboarding/real-clients
// Each runs in a scratch home, in a network namespace of its own (Linux).
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runProgram, startSealpost } from "../support/sealpost.ts";

const programs = process.env.MCP_CLIENTS;

describe.skipIf(!programs)("real clients", () => {
  let sealpost;

  beforeAll(async () => {
    const request = { method: "GET", path: "/orders/{id}" };
    const params = { id: { integer: { min: 1, max: 9 } } };
    const catalog = {
      connections: { "orders-read": { purpose: "Read orders", http: { url: "https://localhost:1" } } },
      operations: { get_order: { summary: "Read {id}", connection: "orders-read", params, request } },
    };
    sealpost = await startSealpost({ catalog });
  });
  afterAll(() => sealpost.close());

  const buildIsolatedCommand = (program, ...args) => [
    "unshare",
    ["--map-root-user", "--net", join(programs, program), ...args],
    { cwd: sealpost.cwd, env: { HOME: sealpost.userHome, PATH: process.env.PATH } },
  ];

  async function listServers(program) {
    const { stdout, stderr } = await runProgram(...buildIsolatedCommand(program, "mcp", "list"));
    return stdout + stderr;
  }

  /** What each client records when its user trusts a directory. */
  function writeTrustFile(directory, file, text) {
    mkdirSync(join(sealpost.userHome, directory), { recursive: true });
    writeFileSync(join(sealpost.userHome, directory, file), text);
  }

  async function listCodexServers() {
    const child = spawn(...buildIsolatedCommand("codex", "app-server"));
    const messages = [
      { id: 1, method: "initialize", params: { clientInfo: { name: "test", version: "1" } } },
      { method: "initialized" },
      { id: 2, method: "mcpServerStatus/list", params: {} },
    ];
    for (const message of messages) child.stdin.write(`${JSON.stringify(message)}\n`);
    for await (const line of createInterface(child.stdout)) {
      const { id, result } = JSON.parse(line);
      if (id !== 2) continue;
      child.kill();
      await once(child, "exit");
      return result.data;
    }
  }

  test("Claude Code", async () => {
    writeTrustFile(
      ".",
      ".claude.json",
      JSON.stringify({ projects: { [sealpost.cwd]: { hasTrustDialogAccepted: true } } }),
    );
    await sealpost.asOperator(["setup", "claude-code", "--with", "get_order"]);
    expect(await listServers("claude")).toMatch(/sealpost: .* Connected/);
    await sealpost.sp(["setup", "claude-code", "--remove"]);
    expect(await listServers("claude")).not.toContain("sealpost:");
    await sealpost.sp(["setup", "claude-code", "--project"]);
    expect(await listServers("claude")).toContain("sealpost:");
  });

  test("Codex", async () => {
    writeTrustFile(".codex", "config.toml", `[projects.${JSON.stringify(sealpost.cwd)}]\ntrust_level = "trusted"\n`);
    await sealpost.asOperator(["setup", "codex", "--with", "get_order"]);
    expect(await listCodexServers()).toMatchObject([{ name: "sealpost", tools: { get_order: {} } }]);
    await sealpost.sp(["setup", "codex", "--remove"]);
    expect(await listServers("codex")).not.toContain("sp.cjs");
    await sealpost.sp(["setup", "codex", "--project"]);
    expect(await listServers("codex")).toContain("sp.cjs");
  });

  test("Gemini CLI", async () => {
    writeTrustFile(".gemini", "trustedFolders.json", JSON.stringify({ [sealpost.cwd]: "TRUST_FOLDER" }));
    await sealpost.asOperator(["setup", "gemini", "--with", "get_order"]);
    expect(await listServers("gemini")).toMatch(/sealpost: .* Connected/);
    await sealpost.sp(["setup", "gemini", "--remove"]);
    expect(await listServers("gemini")).not.toContain("sealpost:");
    await sealpost.sp(["setup", "gemini", "--project"]);
    expect(await listServers("gemini")).toMatch(/sealpost: .* Connected/);
  });
});
