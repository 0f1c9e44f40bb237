import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import type { PackageManifest } from "../../protocol/local-server.ts";

const MOUNT_PATH = "/opt/sealpost-server";
const INSTALL_TIMEOUT_MS = 5 * 60_000;
const IGNORED_OPTION = /^(-y|--yes|-q|--quiet|--silent|--)$/;
/** A package in a registry, with an optional version. Installing a directory or a repository can run its scripts. */
const PACKAGE_SPEC = /^((?:@[\w.-]+\/)?\w[\w.-]*)(@[\w.^~*+-]+)?$/;

/** Splits the arguments of npx into the package and the server's own arguments. Throws for any other form. */
export function parseNpxArguments(args: string[]): { spec: string; name: string; serverArgs: string[] } {
  const index = args.findIndex((arg) => !IGNORED_OPTION.test(arg));
  const [spec, name] = PACKAGE_SPEC.exec(args[index] ?? "") ?? [];
  if (spec && name) return { spec, name, serverArgs: args.slice(index + 1) };
  throw createInvalidRequestError("Its npx arguments do not start with a package.", "Write npx -y NAME@VERSION.");
}

/** Installs the package of `npx ARGS` in `directory`, with the operator's npm settings and without running any script. */
export async function installNpxPackage(args: string[], directory: string): Promise<PackageManifest> {
  const { spec, name, serverArgs } = parseNpxArguments(args);
  writeFileSync(join(directory, "package.json"), "{}");
  const npmArgs = ["install", "--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
  // npm runs git, with the settings that a repository supplies, for a dependency on that repository.
  npmArgs.push("--allow-git=none");
  const options = { cwd: directory, timeout: INSTALL_TIMEOUT_MS };
  await promisify(execFile)("npm", [...npmArgs, "--no-update-notifier", "--", spec], options).catch((error) => {
    const cause = /^npm error code (\S+)/m.exec(error.stderr ?? "")?.[1] ?? error.code ?? "timeout";
    if (cause === "EALLOWGIT") {
      const message = `${spec} depends on a git repository, whose installation can run its code.`;
      throw createInvalidRequestError(message, "Install it yourself, and name its script after node.");
    }
    const hint = "Check the package's name and npm's registry settings.";
    throw new SealpostError("unreachable", `npm could not install ${spec} (${cause}).`, hint);
  });
  const { bin = {} } = JSON.parse(readFileSync(join(directory, "node_modules", name, "package.json"), "utf8"));
  // As in npx: the only program, or else the one that is named like the package.
  const programs = typeof bin === "string" ? [basename(name)] : Object.keys(bin);
  const program = new Set(Object.values(bin)).size === 1 ? programs[0] : programs.find((key) => key === basename(name));
  if (program === undefined) {
    throw createInvalidRequestError(`${name} has no default program.`, "Install it, and name its script after node.");
  }
  return {
    argv: [join(MOUNT_PATH, "node_modules/.bin", basename(program)), ...serverArgs],
    mounts: [{ source: "node_modules", target: join(MOUNT_PATH, "node_modules") }],
  };
}
