// The first program inside the sandbox. It opens the proxy's port, applies the restrictions that bubblewrap cannot, and
// replaces itself with the command. The port is its argument.
import { existsSync, writeSync } from "node:fs";
import { createServer } from "node:net";
import {
  applyBindMounts,
  type BindMount,
  canRestrictUnixSockets,
  dropCapabilities,
  enterLandlockDomain,
  resetSignals,
} from "../../platform/confinement.ts";

const EXIT_FAILED = 69;

export interface InitConfig {
  argv: string[];
  env: NodeJS.ProcessEnv;
  bindMounts: BindMount[];
  /** The host's sockets, or directories of sockets, that the command may connect to. */
  socketPaths: string[];
}

function executeCommand({ argv, env, bindMounts, socketPaths }: InitConfig): void {
  try {
    if (bindMounts.length > 0) {
      applyBindMounts(bindMounts);
      dropCapabilities();
    }
    // Process 1 keeps the mount namespace without `bindMounts`, and only Landlock denies access to its /proc/1/root.
    if (bindMounts.length > 0 || canRestrictUnixSockets()) enterLandlockDomain(socketPaths.filter(existsSync));
    resetSignals();
    // The shell searches PATH, and exits with 126 or 127 if the command cannot start.
    process.execve?.("/bin/sh", ["sh", "-c", 'exec "$@"', "sp", ...argv], env);
  } catch (error) {
    writeSync(2, `sp: the sandbox could not be set up: ${JSON.stringify((error as Error).message)}\n`);
  }
  process.exit(EXIT_FAILED);
}

process.once("message", executeCommand).once("disconnect", () => process.exit(EXIT_FAILED));
// `sp run` accepts on the listening socket itself, so no relay is needed between the network namespaces.
const server = createServer().listen(Number(process.argv[2]), "127.0.0.1", () => process.send?.("listening", server));
