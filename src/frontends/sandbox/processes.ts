import { setTimeout as sleep } from "node:timers/promises";
import { isAlive } from "../../platform/platform.ts";
import type { Process } from "../../platform/types.ts";

/** Returns false if `target` has exited. */
export function sendSignal(signal: NodeJS.Signals, target: Process, toProcessGroup: boolean): boolean {
  try {
    return isAlive(target) && process.kill(toProcessGroup ? -target.pid : target.pid, signal);
  } catch {
    return false;
  }
}

/** The kernel ends process 1 of a PID namespace last, so no process of the sandbox remains after `reaper`. */
export async function killAndWait(reaper: Process): Promise<void> {
  while (sendSignal("SIGKILL", reaper, false)) await sleep(1);
}
