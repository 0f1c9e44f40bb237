import { existsSync, realpathSync } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";

/** Directories that last for one shell or one command: those of fnm, npx, npm scripts and Yarn. */
const TRANSIENT_DIRECTORY = /\/(fnm_multishells|_npx|node_modules\/\.bin|xfs-\w+|yarn--[^/]+)(\/|$)/;

/**
 * Returns a path to `executable` that survives an upgrade. Homebrew, Nix and Snap install each version in a directory
 * of its own, which `process.execPath` names, and keep a symbolic link to the current one.
 */
export function findStableNodePath(executable: string, searchPath = ""): string {
  const homebrewLink = executable.replace(/\/Cellar\/([^/]+)\/[^/]+\//, "/opt/$1/");
  const snapLink = executable.replace(/^(\/snap\/[^/]+)\/[^/]+\//, "$1/current/");
  const pathLinks = searchPath
    .split(delimiter)
    .filter((directory) => isAbsolute(directory) && !TRANSIENT_DIRECTORY.test(directory))
    .map((directory) => join(directory, "node"));
  const isLinkToExecutable = (path: string): boolean =>
    path !== executable && existsSync(path) && realpathSync(path) === executable;
  return [homebrewLink, snapLink, ...pathLinks].find(isLinkToExecutable) ?? executable;
}
