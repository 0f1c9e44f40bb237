// What `sp pin`, the daemon and the runner of a local MCP server share.
import { join } from "node:path";
import { hashValue } from "../crypto/digest.ts";

/** The descriptor on which the runner inherits its connection to the daemon. The runner exits when it closes. */
export const DAEMON_FD = 3;
/** The environment variable that has the runner's `RunnerConfig`, as JSON. */
export const CONFIG_VARIABLE = "SEALPOST_SERVER";
export const MANIFEST_FILE = "manifest.json";
/** Only root can change these, so a server reads them in place. */
export const SYSTEM_PATHS = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store"];

/** The contents of `MANIFEST_FILE` in a package directory. */
export interface PackageManifest {
  argv: string[];
  /** Each `source` is relative to the package directory, and appears at the absolute path `target` in the sandbox. */
  mounts: { source: string; target: string }[];
}

export interface RunnerConfig {
  homeDirectory: string;
  packageDirectory: string;
  readPaths: string[];
  env: Record<string, string>;
  /** The endpoints of the server's HTTP connections, and the variables that receive a placeholder. */
  urls: string[];
  placeholders: string[];
}

/** Returns the directory in `homeDirectory` that has the copy of the package that `command` runs. */
export function getPackageDirectory(homeDirectory: string, command: string[]): string {
  return join(homeDirectory, "servers", hashValue(command).slice(0, 32));
}
