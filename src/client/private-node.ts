// On macOS, a debugger of the same user can read the memory of a process unless its executable is signed with the
// hardened runtime and without `get-task-allow`. Official Node has that entitlement, and Homebrew's has no such runtime.
import { spawnSync } from "node:child_process";
import { chmodSync, constants, copyFileSync, mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { getSystemCode, SealpostError } from "../errors/errors.ts";

/** V8 needs the first two. A signature without a team needs the third to load koffi and Node's own libraries. */
const ENTITLEMENTS = ["allow-jit", "allow-unsigned-executable-memory", "disable-library-validation"];
const SIGNING_TIMEOUT_MS = 60_000;

/**
 * Copies this Node into `directory`, signs the copy with the program at `codesignPath`, and returns its path. An earlier
 * copy is never reused, since it may be outdated or altered.
 */
export function createPrivateNode(directory: string, codesignPath = "/usr/bin/codesign"): string {
  const nodePath = join(directory, "bin", "node");
  const unsignedPath = `${nodePath}.${process.pid}`;
  const entitlementsPath = `${unsignedPath}.plist`;
  mkdirSync(dirname(nodePath), { recursive: true, mode: 0o700 });
  try {
    // A Node with shared libraries finds them in the `lib` beside its `bin`.
    rmSync(join(directory, "lib"), { force: true });
    symlinkSync(join(process.execPath, "../../lib"), join(directory, "lib"));
    copyFileSync(process.execPath, unsignedPath, constants.COPYFILE_FICLONE);
    chmodSync(unsignedPath, 0o700);
    const entries = ENTITLEMENTS.map((name) => `<key>com.apple.security.cs.${name}</key><true/>`);
    const plist = `<?xml version="1.0" encoding="UTF-8"?>\n<plist version="1.0"><dict>${entries.join("")}</dict></plist>\n`;
    writeFileSync(entitlementsPath, plist, { mode: 0o600 });
    signExecutable(codesignPath, unsignedPath, entitlementsPath);
    // The kernel caches a signature by inode, so a running daemon's file must be replaced and not overwritten.
    renameSync(unsignedPath, nodePath);
    return nodePath;
  } finally {
    for (const path of [unsignedPath, entitlementsPath]) rmSync(path, { force: true });
  }
}

function signExecutable(codesignPath: string, path: string, entitlementsPath: string): void {
  const args = ["--force", "--sign", "-", "--options", "runtime", "--entitlements", entitlementsPath, path];
  const options = { env: {}, encoding: "utf8", timeout: SIGNING_TIMEOUT_MS } as const;
  const { status, stderr, error } = spawnSync(codesignPath, args, options);
  if (status === 0) return;
  throw new SealpostError(
    "not_running",
    `codesign could not sign the daemon's copy of Node (${getSystemCode(error) ?? stderr.trim().slice(0, 200)}).`,
    "Check the free disk space, or run `sp service install`, whose daemon has a user of its own.",
  );
}
