// The process that quarantines guarded files. It runs outside the sandbox in a session of its own, so it outlives an
// `sp run` that is killed. When the IPC channel closes, it ends the sandbox, runs the final check and exits.
import { rmSync } from "node:fs";
import type { Process } from "../../platform/types.ts";
import type { GuardState } from "./guards.ts";
import { killAndWait } from "./processes.ts";
import { Quarantine } from "./quarantine.ts";
import { TreeWatcher } from "./tree-watcher.ts";

export interface MonitorConfig {
  state: GuardState;
  /** Process 1 of the sandbox's PID namespace. */
  reaper: Process;
  /** The run's temporary directory. */
  runDirectory: string;
}

function startMonitor({ state, reaper, runDirectory }: MonitorConfig): void {
  const quarantine = new Quarantine(state);
  process.once("disconnect", async () => {
    await killAndWait(reaper);
    // Messages are printed last: they would corrupt a full-screen program, and a full pipe would block the checks.
    const messages = quarantine.runFinalCheck();
    rmSync(runDirectory, { recursive: true, force: true });
    if (messages.length === 0) process.exit(0);
    process.stderr.on("error", () => {}).write(`${messages.join("\n")}\n`, () => process.exit(0));
  });
  new TreeWatcher(state.roots, (directory) => quarantine.checkDirectory(directory)).start();
  process.send?.("ready", () => {});
}

// A service manager signals every process of a unit, and the final check must still run.
for (const signal of ["SIGTERM", "SIGHUP", "SIGINT"]) process.on(signal, () => {});
process.once("message", startMonitor);
