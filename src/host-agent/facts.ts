import { existsSync, readFileSync, statfsSync } from "node:fs";
import * as os from "node:os";
import { version } from "../../package.json";
import type { Report } from "../host-protocol/report.ts";
import { runChild } from "../system/child.ts";
import type { AllowList } from "./allow.ts";

const MAX_LIST_LENGTH = 200;

/** The state in /proc/net of a TCP socket that listens, and of a UDP socket with no peer. */
const LISTENING_STATES = { tcp: "0A", udp: "07" };

export async function gatherFacts(allow: AllowList): Promise<Report["facts"]> {
  return {
    os: /^PRETTY_NAME="?([^"\n]*)/m.exec(readTextFile("/etc/os-release"))?.[1] ?? os.type(),
    kernel: os.release(),
    uptime_s: Math.round(os.uptime()),
    load: os.loadavg(),
    memory: { totalBytes: os.totalmem(), availableBytes: os.freemem() },
    disks: listDisks(),
    failedUnits: await listFailedUnits(),
    listeningPorts: { tcp: listListeningPorts("tcp"), udp: listListeningPorts("udp") },
    version,
    ...allow,
  };
}

/**
 * Lists each local device once, at its first mount. Querying an unreachable network file system would hang the poll.
 */
function listDisks(): object[] {
  const firstMounts = new Map<string, string>();
  for (const [device = "", mount = "", type] of readTable("/proc/mounts").reverse()) {
    if ((/^\/dev\/(?!loop)/.test(device) || type === "zfs") && existsSync(mount)) firstMounts.set(device, mount);
  }
  const mounts = new Set(["/", ...firstMounts.values()]);
  return [...mounts].slice(0, MAX_LIST_LENGTH).map((mount) => {
    const { bsize, blocks, bavail } = statfsSync(mount);
    return { mount, totalBytes: bsize * blocks, availableBytes: bsize * bavail };
  });
}

/** Returns null if systemd is not running or `systemctl` fails. */
async function listFailedUnits(): Promise<string[] | null> {
  if (!existsSync("/run/systemd/system")) return null;
  const command = ["systemctl", "list-units", "--failed", "--plain", "--no-legend"];
  const { exitCode, stdout } = await runChild(command, { timeoutMs: 5000 });
  return exitCode === 0 ? (stdout.toString().match(/^\S+/gm) ?? []).slice(0, MAX_LIST_LENGTH) : null;
}

function listListeningPorts(protocol: "tcp" | "udp"): number[] {
  const sockets = [...readTable(`/proc/net/${protocol}`), ...readTable(`/proc/net/${protocol}6`)];
  const listening = sockets.filter(([, , , state]) => state === LISTENING_STATES[protocol]);
  const numbers = listening.map(([, address = ""]) => Number.parseInt(address.slice(-4), 16));
  return [...new Set(numbers)].sort((a, b) => a - b).slice(0, MAX_LIST_LENGTH);
}

function readTable(path: string): string[][] {
  const lines = readTextFile(path).split("\n");
  return lines.map((line) => line.trim().split(/\s+/));
}

function readTextFile(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}
