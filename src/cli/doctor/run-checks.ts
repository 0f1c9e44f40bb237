import { existsSync } from "node:fs";
import { getStatus } from "../../client/operator.ts";
import type { VaultHealth } from "../../daemon/operator/vault-health.ts";
import { getSystemCode } from "../../errors/errors.ts";
import type { Home } from "../../system/home.ts";
import { formatCount } from "../../system/text.ts";
import { type CheckResult, createProblemResult, type NamedCheckResult } from "./check-result.ts";
import { checkClients } from "./clients.ts";
import { checkAgentSocket, checkDaemon, checkLog, checkWitness } from "./daemon.ts";
import { checkPaths, checkPermissions, checkService } from "./files.ts";
import { checkSecrets, fetchVaultHealth } from "./secrets.ts";
import { checkGh, checkMemory, checkNetwork, checkPtrace, checkSandbox } from "./system.ts";
import { checkLayers, checkStores } from "./teams.ts";

const LEVEL_WIDTH = 9;
const CHECK_WIDTH = 13;

type Checks = Record<string, () => CheckResult[] | Promise<CheckResult[]>>;

/**
 * Read-only, and needs no passphrase. A check that throws produces a `problem` result, and the remaining checks still
 * run.
 */
export async function runChecks(home: Home, hasHomeOption: boolean): Promise<NamedCheckResult[]> {
  const results: NamedCheckResult[] = [];
  for (const [check, run] of Object.entries(selectChecks(home, hasHomeOption))) {
    try {
      results.push(...(await run()).map((result) => ({ check, ...result })));
    } catch (error) {
      const message = `This could not be checked (${getSystemCode(error) ?? "unexpected error"}).`;
      results.push({
        check,
        ...createProblemResult(message, "Run `sp doctor` as the operator, outside any sandbox."),
      });
    }
  }
  return results;
}

export function formatCheckResults(results: NamedCheckResult[]): string {
  const indent = " ".repeat(LEVEL_WIDTH + CHECK_WIDTH);
  const lines = results.flatMap(({ level, check, message, fix }) => [
    `${level.padEnd(LEVEL_WIDTH)}${check.padEnd(CHECK_WIDTH)}${message}`,
    ...(fix ? [`${indent}Fix: ${fix}`] : []),
  ]);
  const formatLevelCount = (expectedLevel: string): string =>
    formatCount(results.filter(({ level }) => level === expectedLevel).length, expectedLevel);
  return `${lines.join("\n")}\n\n${formatLevelCount("problem")}, ${formatLevelCount("warning")}.`;
}

function selectChecks(home: Home, hasHomeOption: boolean): Checks {
  const socket = hasHomeOption ? undefined : process.env.SEALPOST_SOCKET;
  // A container or a build worker has the agent socket and nothing else.
  if (socket && !existsSync(home.identity)) return { socket: () => checkAgentSocket(socket) };
  const statusPromise = getStatus(home);
  const status = statusPromise.catch(() => undefined);
  const fetchHealth = async (): Promise<VaultHealth | undefined> => fetchVaultHealth(home, await status);
  const vaultChecks: Checks = {
    permissions: () => checkPermissions(home),
    service: () => checkService(home),
    daemon: () => checkDaemon(home, statusPromise),
    secrets: async () => checkSecrets(home, await fetchHealth()),
    layers: async () => checkLayers((await fetchHealth())?.layers ?? []),
    stores: async () => checkStores((await fetchHealth())?.stores ?? []),
    memory: async () => checkMemory(home, await status),
    log: async () => checkLog(home, await status),
    witness: async () => checkWitness(home, await status),
  };
  return {
    paths: () => checkPaths(home, socket),
    ...(existsSync(home.identity) && vaultChecks),
    clients: () => checkClients(home.named, process.cwd()),
    ptrace: () => checkPtrace(),
    sandbox: () => checkSandbox(process.platform),
    network: () => checkNetwork(process.env),
    gh: () => checkGh(process.platform),
  };
}
