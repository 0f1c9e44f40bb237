import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";

/** Whether the programs are installed ("root" asks for root). Logs a missing one, or throws under CI. */
export function hasPrograms(...needs) {
  const isInstalled = (need) =>
    need === "root"
      ? process.getuid() === 0
      : spawnSync("sh", ["-c", 'PATH="$PATH:/usr/sbin" command -v "$1"', "sh", need]).status === 0;
  const missing = needs.filter((need) => !isInstalled(need));
  if (missing.length === 0) return true;
  const message = `SKIPPING tests that need: ${missing.join(", ")}`;
  if (process.env.CI === "true") throw new Error(message);
  console.warn(message);
  return false;
}

/** A directory of public test files beside the checkout, or undefined. */
export function findPublicData(name) {
  const directory = join(import.meta.dirname, "../../../shared/data", name);
  return existsSync(directory) ? directory : undefined;
}
