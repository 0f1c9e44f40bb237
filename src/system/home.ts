import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { createInvalidRequestError } from "../errors/errors.ts";
import { findDirectoryService, type Service } from "./service.ts";

/** The paths of one installation's state. */
export interface Home {
  dir: string;
  /** The directory that the operator specified. It differs from `dir` if the service stores the state. */
  named: string;
  service?: Service;
  /** The vault's identity, wrapped by the passphrase. */
  identity: string;
  vault: string;
  audit: string;
  hosts: string;
  witness: string;
  /** Revocations and denials. */
  restrictions: string;
  /** Exists from `sp lock` until the next unlock by the operator. */
  lockMarker: string;
  daemonLock: string;
  operatorSocket: string;
  agentSocket: string;
}

/** The size of `sun_path`, without its terminating NUL. */
const MAX_SOCKET_PATH_BYTES = process.platform === "darwin" ? 103 : 107;

/** Returns the home directory that applies without `--home` or `SEALPOST_HOME`. */
export function getDefaultHome(): string {
  return join(homedir(), ".sealpost");
}

export function resolveHome(homeOption: string | undefined): Home {
  const dir = resolve(homeOption || process.env.SEALPOST_HOME || getDefaultHome());
  const service = findDirectoryService(dir);
  return service ? { ...getHomePaths(service.home), named: service.from, service } : getHomePaths(dir);
}

/** Returns the paths under `dir` itself, even if a service has replaced it. */
export function getHomePaths(dir: string): Home {
  return {
    dir,
    named: dir,
    identity: join(dir, "identity.age"),
    vault: join(dir, "vault.age"),
    audit: join(dir, "audit"),
    hosts: join(dir, "hosts"),
    witness: join(dir, "witness"),
    restrictions: join(dir, "restrictions.json"),
    lockMarker: join(dir, "locked"),
    daemonLock: join(dir, "daemon.lock"),
    operatorSocket: join(dir, "operator.sock"),
    agentSocket: join(dir, "agent", "agent.sock"),
  };
}

/** Returns the socket path for a frontend. The precedence is `--home`, `SEALPOST_SOCKET`, then the default home. */
export function resolveAgentSocket(homeOption: string | undefined): string {
  return (!homeOption && process.env.SEALPOST_SOCKET) || resolveHome(homeOption).agentSocket;
}

/** Throws if `path` is too long. Node would silently truncate it, and use a socket in another directory. */
export function checkSocketPath(path: string): void {
  const byteLength = Buffer.byteLength(path);
  if (byteLength <= MAX_SOCKET_PATH_BYTES) return;
  throw createInvalidRequestError(
    `The socket path in this home directory is ${byteLength} bytes long, and the system's limit is ${MAX_SOCKET_PATH_BYTES}.`,
    "Choose a shorter directory with --home or SEALPOST_HOME.",
  );
}
