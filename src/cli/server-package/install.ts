// Copies the package of a local MCP server into Sealpost's home, where an agent's sandbox cannot change it.
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { getPackageDirectory, MANIFEST_FILE } from "../../protocol/local-server.ts";
import type { Home } from "../../system/home.ts";
import { copyCommandFiles } from "./copy.ts";
import { installNpxPackage } from "./npx.ts";

/**
 * Installs the package that `command` runs, and returns whether it did. An existing copy stays unless `shouldReplace`,
 * so that applying an unrelated change never adopts edits to the original.
 */
export async function installServerPackage(home: Home, command: string[], shouldReplace: boolean): Promise<boolean> {
  if (home.service || process.platform !== "linux") {
    const message = `A local server needs a sandbox, which ${home.service ? "the service" : "this system"} cannot make.`;
    throw createInvalidRequestError(message, "Use a remote server.");
  }
  const directory = getPackageDirectory(home.dir, command);
  if (existsSync(directory) && !shouldReplace) return false;
  mkdirSync(dirname(directory), { recursive: true, mode: 0o700 });
  const draft = mkdtempSync(`${directory}.`);
  try {
    const isNpx = basename(command[0] ?? "") === "npx";
    const manifest = isNpx
      ? await installNpxPackage(command.slice(1), draft)
      : copyCommandFiles(command, draft, home.dir);
    writeFileSync(join(draft, MANIFEST_FILE), JSON.stringify(manifest), { mode: 0o600 });
    rmSync(directory, { recursive: true, force: true });
    renameSync(draft, directory);
    return true;
  } catch (error) {
    const code = error instanceof SealpostError ? undefined : getSystemCode(error);
    if (code === undefined) throw error;
    throw createInvalidRequestError(
      `Its package cannot be copied (${code}).`,
      "Check its permissions and the free space.",
    );
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

/** Removes the copies that none of `commands` runs. */
export function removeUnusedPackages(home: Home, commands: string[][]): void {
  const parent = dirname(getPackageDirectory(home.dir, []));
  if (home.service || !existsSync(parent)) return;
  const usedDirectories = new Set(commands.map((command) => getPackageDirectory(home.dir, command)));
  for (const path of readdirSync(parent).map((name) => join(parent, name))) {
    if (!usedDirectories.has(path)) rmSync(path, { recursive: true, force: true });
  }
}
