import { accessSync, constants, existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { DAEMON_PROGRAM } from "../../client/launch.ts";
import { getSystemCode, type SealpostError } from "../../errors/errors.ts";
import { findUnsafePath } from "../../system/files.ts";
import { checkSocketPath, getHomePaths, type Home } from "../../system/home.ts";
import type { Service } from "../../system/service.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import { type CheckResult, createProblemResult, createWarningResult, defaultToOk } from "./check-result.ts";

const STICKY = 0o1000;

/** Returns the error code, such as EACCES, if this process cannot access `path` with `mode`. */
export function getAccessError(path: string, mode: number): string | undefined {
  try {
    accessSync(path, mode);
    return undefined;
  } catch (error) {
    return getSystemCode(error);
  }
}

export function checkPaths(home: Home, socket: string | undefined): CheckResult[] {
  const usesOtherSocket = socket && resolve(socket) !== home.agentSocket;
  return defaultToOk(
    [
      checkSocketLength(home),
      checkVaultFiles(home),
      usesOtherSocket
        ? createWarningResult(
            `SEALPOST_SOCKET sends agents to ${socket}.`,
            `Unset it, or set it to ${home.agentSocket}.`,
          )
        : undefined,
    ],
    `The vault is in ${home.dir}.`,
  );
}

function checkSocketLength(home: Home): CheckResult | undefined {
  try {
    checkSocketPath(home.agentSocket);
    return undefined;
  } catch (error) {
    return createProblemResult((error as SealpostError).message, (error as SealpostError).hint);
  }
}

function checkVaultFiles(home: Home): CheckResult | undefined {
  const causes = [home.identity, home.vault].map((path) => getAccessError(path, constants.F_OK));
  const [identity, vault] = causes;
  if (identity === "ENOENT" && vault === "ENOENT") {
    return createProblemResult(
      `There is no vault in ${home.dir}.`,
      "Run `sp init`, or check --home and SEALPOST_HOME.",
    );
  }
  if (causes.includes("ENOENT")) {
    return createProblemResult(
      `${identity ? home.identity : home.vault} is missing.`,
      "Put back a copy with `sp restore FILE`.",
    );
  }
  if (identity === undefined) return undefined;
  const fix = "Run this as the vault's operator, outside any sandbox, or check --home.";
  return createProblemResult(`${home.dir} cannot be opened (${identity}).`, fix);
}

export function checkPermissions(home: Home): CheckResult[] {
  const owner = home.service?.uid ?? process.getuid?.();
  // Under the service, the group bits reflect the operator's ACL entry.
  const forbidden: [string, number][] = [
    [home.dir, 0o066],
    [home.identity, home.service ? 0o027 : 0o077],
    [home.vault, 0o077],
    [home.audit, home.service ? 0o026 : 0o077],
    [dirname(home.agentSocket), 0o022],
    [home.operatorSocket, home.service ? 0o007 : 0o077],
  ];
  const results = forbidden.map(([path, bits]) => {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return undefined;
    if (stats.uid !== owner) {
      return createProblemResult(
        `${path} belongs to uid ${stats.uid}.`,
        `Run \`sudo chown -R ${owner} ${quoteArgv([path])}\`.`,
      );
    }
    if ((stats.mode & bits) === 0) return undefined;
    const restrictedMode = (stats.mode & 0o777 & ~bits).toString(8);
    const chmod = `${home.service ? "sudo " : ""}chmod ${restrictedMode} ${quoteArgv([path])}`;
    return createProblemResult(`${path} is open to other users.`, `Run \`${chmod}\`.`);
  });
  return defaultToOk(
    [...results, ...checkAncestorDirectories(home)],
    "No other user can read or change the vault or the log.",
  );
}

function checkAncestorDirectories(home: Home): (CheckResult | undefined)[] {
  const hasCallers = (statSync(home.dir).mode & 0o001) !== 0;
  const results: (CheckResult | undefined)[] = [];
  for (let child = realpathSync(home.dir); child !== "/"; child = dirname(child)) {
    const directory = dirname(child);
    const { mode } = statSync(directory);
    if ((mode & 0o002) !== 0 && (mode & STICKY) === 0) {
      results.push(
        createProblemResult(
          `Any user can replace what is in ${directory}.`,
          `Run \`chmod o-w ${quoteArgv([directory])}\`.`,
        ),
      );
    }
    if (hasCallers && (mode & 0o001) === 0) {
      const fix = `Run \`chmod o+x ${quoteArgv([directory])}\`, or \`sp service install\`.`;
      results.push(createWarningResult(`The users under callers: may be unable to pass through ${directory}.`, fix));
    }
  }
  return results;
}

export function checkService({ service }: Home): CheckResult[] {
  return service ? defaultToOk(checkServiceFiles(service), `The daemon has a user of its own, ${service.name}.`) : [];
}

function checkServiceFiles({ program, from }: Service): (CheckResult | false)[] {
  const daemon = join(program, "dist", "daemon.js");
  const reinstall = "Run `sp service install`.";
  if (!existsSync(daemon)) return [createProblemResult(`${daemon} is missing.`, reinstall)];
  const unsafePath = findUnsafePath(daemon);
  const originalHome = getHomePaths(from);
  return [
    unsafePath !== undefined &&
      createProblemResult(`Someone other than root can change ${unsafePath}, which the service runs.`, reinstall),
    // Chunk names are content hashes, so this file changes whenever any chunk does.
    !readFileSync(daemon).equals(readFileSync(DAEMON_PROGRAM)) &&
      createWarningResult("The service runs another version of Sealpost than this `sp`.", reinstall),
    existsSync(originalHome.vault) &&
      createWarningResult(
        `${originalHome.vault} is not the service's vault, and your user can read it.`,
        "Remove it, if it is an old copy.",
      ),
  ];
}
