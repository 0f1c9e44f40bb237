// npm run fuzz -- [--seconds N] [--seed N] [TARGET…]. docs/contributing/testing.md names each target's oracle.
import { randomInt } from "node:crypto";
import { inspect, parseArgs } from "node:util";
import * as fc from "fast-check";
import { createRemoteApprovalTarget, createWindowTarget } from "./approvals.ts";
import { createAuditTarget } from "./audit.ts";
import { createOrdersTarget, createSshsigTarget } from "./orders.ts";
import { createProxyTarget } from "./proxy.ts";
import { createHttpScopeTarget, createJsonFieldsTarget, createSshScopeTarget } from "./scope.ts";
import { createLocalMcpTarget, createRemoteMcpTarget, createWebSocketTarget } from "./servers.ts";
import { createSftpTarget } from "./sftp.ts";
import { createPostgresTarget, createSqlSummaryTarget, createSqlTarget } from "./sql.ts";
import type { Target } from "./target.ts";
import { createDaemonTarget, createFramesTarget } from "./wire.ts";

/** Bounds shrinking, which could take hours against the real daemon. */
const SHRINK_TIMEOUT_MS = 120_000;

const TARGETS: Record<string, () => Promise<Target>> = {
  frames: createFramesTarget,
  daemon: createDaemonTarget,
  http: createHttpScopeTarget,
  ssh: createSshScopeTarget,
  json: createJsonFieldsTarget,
  proxy: createProxyTarget,
  orders: createOrdersTarget,
  sshsig: createSshsigTarget,
  audit: createAuditTarget,
  "sql-summary": createSqlSummaryTarget,
  sql: createSqlTarget,
  postgres: createPostgresTarget,
  "mcp-remote": createRemoteMcpTarget,
  "mcp-local": createLocalMcpTarget,
  websocket: createWebSocketTarget,
  sftp: createSftpTarget,
  window: createWindowTarget,
  phone: createRemoteApprovalTarget,
};

const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "30" }, seed: { type: "string" } },
  allowPositionals: true,
});
if (positionals.some((name) => !Object.hasOwn(TARGETS, name))) {
  console.error(`The targets are: ${Object.keys(TARGETS).join(", ")}.`);
  process.exit(2);
}
const seed = Number(values.seed ?? randomInt(2 ** 31));
console.log(`seed ${seed}`);

for (const name of positionals.length > 0 ? positionals : Object.keys(TARGETS)) {
  const { input, check, close } = await TARGETS[name]();
  let runs = 0;
  let accepted = 0;
  const deadline = performance.now() + Number(values.seconds) * 1000;
  const property = fc.property(input, async (value) => {
    runs++;
    if (await check(value)) accepted++;
  });
  let failure: string | undefined;
  for (let batch = 0; !failure && performance.now() < deadline; batch++) {
    const plugins = [fc.interruptAfterTimeLimit(SHRINK_TIMEOUT_MS)];
    try {
      await fc.assert(property, { seed: seed + batch, numRuns: 100, plugins });
    } catch (error) {
      failure = inspect(error);
    }
  }
  await close?.();
  // A run in which every input was rejected has not exercised the oracle.
  if (accepted === 0) failure ??= "No input was accepted.";
  console.log(`${name}: ${runs} inputs, ${accepted} accepted, ${failure ? `FAILED\n${failure}` : "no fault"}`);
  if (failure) process.exitCode = 1;
}
