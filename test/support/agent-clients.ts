import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { quoteArgv } from "../../src/system/shell-quoting.ts";
import { startScriptedModel } from "./scripted-model.ts";
import { runProgram, SP } from "./sealpost.ts";

const SHELL_TIMEOUT_MS = 300_000;

/** Returns the path at which scripts/test-clients.sh installs `program` from npm. */
export function getNpmProgram(program) {
  const cacheDirectory = process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
  return join(cacheDirectory, "sealpost-test-tools/clients/node_modules/.bin", program);
}

/** Each client's non-interactive command for the model at `url`, with telemetry and updates off, and its shell tool. */
const CLIENTS = {
  "claude-code": {
    buildCommand: (url) => ({
      argv: [
        getNpmProgram("claude"),
        "-p",
        "Do the task.",
        "--permission-mode",
        "default",
        "--allowedTools",
        "Bash,mcp__sealpost",
      ],
      env: {
        ANTHROPIC_BASE_URL: url,
        ANTHROPIC_API_KEY: "scripted",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
        DISABLE_AUTOUPDATER: "1",
        DISABLE_ERROR_REPORTING: "1",
        DISABLE_TELEMETRY: "1",
        ENABLE_TOOL_SEARCH: "false",
      },
    }),
    buildShellCall: (command) => ["Bash", { command, timeout: SHELL_TIMEOUT_MS }],
  },
  codex: {
    buildCommand: (url) => ({
      argv: [
        getNpmProgram("codex"),
        "exec",
        "--skip-git-repo-check",
        ...[
          'model_provider="scripted"',
          `model_providers.scripted={name="scripted",base_url="${url}/v1",wire_api="responses"}`,
          'model="scripted"',
          "analytics.enabled=false",
          "feedback.enabled=false",
          'otel.metrics_exporter="none"',
          "check_for_update_on_startup=false",
          "features.plugins=false",
          "features.apps=false",
          'web_search="disabled"',
        ].flatMap((setting) => ["-c", setting]),
        "Do the task.",
      ],
    }),
    buildShellCall: (cmd) => ["exec_command", { cmd, yield_time_ms: SHELL_TIMEOUT_MS }],
  },
};

/** Splits the `text` that a client gave its model into Sealpost's JSON line and `body`. */
function parseToolResult(text) {
  const [, line, body = ""] = /^(\{"outcome".*)(?:\n([\s\S]*))?/m.exec(text) ?? [];
  if (!line) throw new Error(`The client returned no Sealpost result: ${text}`);
  return { ...JSON.parse(line), body };
}

/**
 * Runs the real client `clientName` in the scratch home of `sealpost`, after `sp setup`, with `script` as its model.
 * `script` receives `callTool(name, args)`, which waits out `pending`, and `runShell(command)`. Returns the requests
 * that the model received. `wrapper` precedes the client's argv, and `args` follow it.
 */
export async function runAgent(sealpost, clientName, script, { env, wrapper = [], args = [] } = {}) {
  const { buildCommand, buildShellCall } = CLIENTS[clientName];
  const binDirectory = join(sealpost.dir, "bin");
  mkdirSync(binDirectory, { recursive: true });
  writeFileSync(join(binDirectory, "sp"), `#!/bin/sh\nexec ${quoteArgv([process.execPath, SP])} "$@"\n`, {
    mode: 0o755,
  });
  const model = await startScriptedModel();
  const command = buildCommand(model.url);
  const [program, ...programArgs] = [...wrapper, ...command.argv, ...args];
  const PATH = [binDirectory, sealpost.env.PATH].join(delimiter);
  const run = runProgram(program, programArgs, {
    cwd: sealpost.cwd,
    env: { ...sealpost.env, PATH, SHELL: "/bin/bash", ...command.env, ...env },
  });
  const callTool = async (name, toolArgs = {}) => {
    const result = parseToolResult(await model.callTool("sealpost", name, toolArgs));
    return result.outcome === "pending" ? callTool("wait", { request_id: result.request_id }) : result;
  };
  const runShell = (line) => model.callTool(undefined, ...buildShellCall(line));
  try {
    const earlyExit = await Promise.race([script({ callTool, runShell }).then(model.endTurn), run]);
    const { code, stdout, stderr } = await run;
    if (earlyExit || code !== 0) throw new Error(`${clientName} exited with status ${code}: ${stdout}${stderr}`);
    return model.requests;
  } finally {
    run.child.kill();
    model.close();
  }
}
