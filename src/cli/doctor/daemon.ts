import { once } from "node:events";
import { constants, statfsSync } from "node:fs";
import { connect } from "node:net";
import { readHead } from "../../audit/files.ts";
import { getSystemCode, SealpostError } from "../../errors/errors.ts";
import { WIRE_VERSION } from "../../protocol/messages.ts";
import type { Status } from "../../protocol/views.ts";
import type { Home } from "../../system/home.ts";
import { formatServiceCommand } from "../../system/service.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import {
  type CheckResult,
  createOkResult,
  createProblemResult,
  createWarningResult,
  defaultToOk,
} from "./check-result.ts";
import { getAccessError } from "./files.ts";

const MIB = 1024 * 1024;
const LOW_DISK_SPACE_MIB = 100;

export async function checkDaemon(
  { service, agentSocket }: Home,
  statusPromise: Promise<Status | undefined>,
): Promise<CheckResult[]> {
  const restartFix = service ? `Run \`${formatServiceCommand(service, "restart")}\`, then \`sp unlock\`.` : undefined;
  let status: Status | undefined;
  try {
    status = await statusPromise;
  } catch (error) {
    if (!(error instanceof SealpostError)) throw error;
    // No key is used here, so a failed handshake means that the peer is unresponsive or is not a daemon.
    if (error.code !== "locked") return [createProblemResult(error.message, error.hint)];
    return [
      createProblemResult(
        "The daemon does not respond.",
        restartFix ?? "End its process (daemon.js), then run `sp unlock`.",
      ),
    ];
  }
  if (!status && restartFix) return [createProblemResult("The service is not running.", restartFix)];
  if (!status) return [createWarningResult("The daemon is not running, so agents are refused.", "Run `sp unlock`.")];
  const upgradeFix = service ? "Run `sp service install`." : "Run `sp unlock`, which replaces it.";
  const connectError = await getConnectError(agentSocket);
  return defaultToOk(
    [
      status.version !== WIRE_VERSION && createProblemResult("The daemon is another version of Sealpost.", upgradeFix),
      connectError !== undefined &&
        createProblemResult(`The agent socket does not respond (${connectError}).`, "Run `sp stop`, then `sp unlock`."),
      status.locked && createWarningResult("The vault is locked, so agents are refused.", "Run `sp unlock`."),
    ],
    `It runs unlocked, as process ${status.pid}.`,
  );
}

export async function checkAgentSocket(path: string): Promise<CheckResult[]> {
  const cause = await getConnectError(path);
  if (cause === undefined) return [createOkResult(`A daemon is listening at ${path}.`)];
  const fixes: Record<string, string> = {
    EACCES: "The operator must list this user under callers:, and let it pass through each directory above the socket.",
    EPERM: "A sandbox forbids the socket. Use Sealpost's MCP tools, which run outside it.",
  };
  const defaultFix =
    "The operator must run `sp unlock`. In a container, mount the socket's directory and not the socket.";
  return [createProblemResult(`No daemon is listening at ${path} (${cause}).`, fixes[cause] ?? defaultFix)];
}

async function getConnectError(path: string): Promise<string | undefined> {
  const socket = connect(path);
  return once(socket, "connect")
    .then(() => undefined, getSystemCode)
    .finally(() => socket.destroy());
}

/** Also checks the directory, because the daemon detects a write error only on its next write. */
export function checkLog(home: Home, status: Status | undefined): CheckResult[] {
  const verifyFix = "Run `sp audit verify` to see the damage, then `sp lock` and `sp unlock` to continue.";
  const { bavail, bsize } = statfsSync(home.dir);
  const freeMib = Math.floor((bavail * bsize) / MIB);
  if (freeMib === 0)
    return [createProblemResult("The disk is full, so nothing runs.", `Free some disk space for ${home.dir}.`)];
  const cause = getAccessError(home.audit, constants.R_OK | constants.X_OK | (home.service ? 0 : constants.W_OK));
  if (cause === "ENOENT") return [createProblemResult(`${home.audit} is missing, so nothing runs.`, verifyFix)];
  if (cause) {
    const permissionFix = home.service
      ? "Run `sp service install`."
      : `Run \`chmod -R u+rwX ${quoteArgv([home.audit])}\`.`;
    const fix = cause === "EROFS" ? "Mount its disk for writing, or leave the sandbox." : permissionFix;
    return [createProblemResult(`${home.audit} cannot be ${home.service ? "read" : "written"} (${cause}).`, fix)];
  }
  if (status?.audit === "unavailable")
    return [createProblemResult("The daemon cannot write the log, so nothing runs.", verifyFix)];
  return defaultToOk(
    [
      !readHead(home.audit) && createProblemResult("The log's signed head is missing or damaged.", verifyFix),
      freeMib < LOW_DISK_SPACE_MIB &&
        createWarningResult(`The disk has ${freeMib} MiB left.`, "Free some disk space: a full disk stops every call."),
    ],
    `It can be written, and the disk has ${freeMib} MiB left.`,
  );
}

export function checkWitness({ service }: Home, status: Status | undefined): CheckResult[] {
  const witness = status?.witness;
  if (witness?.error) {
    const user = service ? `the user ${service.name}` : "your user";
    return [
      createProblemResult(
        witness.error,
        `Let ${user} write there with no prompt, or name another with \`sp audit witness\`.`,
      ),
    ];
  }
  if (witness?.reachedSeq !== undefined)
    return [createOkResult(`It holds the log up to record ${witness.reachedSeq}.`)];
  if (witness)
    return [createWarningResult("Its first copy since the unlock is under way.", "Run `sp doctor` again in a minute.")];
  if (!status || status.locked) {
    return [createWarningResult("Only an unlocked daemon knows it.", "Run `sp unlock`, and ask again.")];
  }
  const message = "There is none, so a log that is rolled back together with the vault goes unnoticed.";
  return [createWarningResult(message, "Run `sp audit witness` with a git remote, or a directory off this machine.")];
}
