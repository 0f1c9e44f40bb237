// The service runs root's own copy of Sealpost, since an installation by npm usually belongs to the operator.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { DAEMON_PROGRAM } from "../../client/launch.ts";
import { createInvalidRequestError, type SealpostError } from "../../errors/errors.ts";
import { findUnsafeLibraryPath, findUnsafeNodePath, listNodeLibraries } from "../../system/node.ts";
import type { ServicePaths } from "../../system/service.ts";

const PLAIN_PATH = /^[\w/.+@-]+$/;
/** A copy of OpenSSL would still read the original's settings and roots. */
const COPIED_NODE_FLAGS = ["--openssl-config=/dev/null", "--use-bundled-ca"];

/**
 * Returns the argv that starts the service's Node: this executable if only root can modify what it loads, otherwise the
 * copy.
 */
export function prepareNodeCommand({ program }: ServicePaths): string[] {
  const copied = getNodePath(program);
  return existsSync(copied) || needsCopy() ? [copied, ...COPIED_NODE_FLAGS] : [process.execPath];
}

/**
 * Copies the program into `directory`, which becomes `ServicePaths.program`. Throws if this Node cannot be copied
 * safely.
 */
export function copyProgram(directory: string): void {
  rmSync(directory, { recursive: true, force: true });
  copyTree(dirname(DAEMON_PROGRAM), join(directory, "dist"));
  writeFileSync(join(directory, "package.json"), '{ "type": "module" }\n', { flush: true });
  const koffi = createRequire(DAEMON_PROGRAM).resolve("koffi");
  const binding = `@koromix/koffi-${process.platform}-${process.arch}`;
  copyTree(dirname(koffi), join(directory, "node_modules", "koffi"));
  copyTree(dirname(createRequire(koffi).resolve(binding)), join(directory, "node_modules", binding));
  if (needsCopy()) copyNode(directory);
}

function needsCopy(): boolean {
  return !PLAIN_PATH.test(process.execPath) || findUnsafeNodePath() !== undefined;
}

function getNodePath(program: string): string {
  return join(program, "bin", "node");
}

/** A launcher that can be moved, as conda's can, finds its libraries in the `lib` beside its `bin`. */
function copyNode(directory: string): void {
  const libraries = listNodeLibraries();
  // Only the GNU loader tells where else the copy would look for them.
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  if (libraries[0] && !header.glibcVersionRuntime) throw createUnsafeNodeError(dirname(libraries[0]));
  for (const library of libraries) copyTree(library, join(directory, "lib", basename(library)));
  copyTree(process.execPath, getNodePath(directory));
  const unsafePath = findUnsafeLibraryPath(getNodePath(directory), COPIED_NODE_FLAGS);
  if (unsafePath !== undefined) throw createUnsafeNodeError(unsafePath);
}

function createUnsafeNodeError(directory: string): SealpostError {
  return createInvalidRequestError(
    `The service cannot use this Node: even root's copy of it would look for libraries in ${directory}.`,
    'Run the command with the system\'s Node, or one from nodejs.org or nvm: `/path/to/node "$(command -v sp)" service install`. Other commands can keep this Node.',
  );
}

/** Copies contents only. A preserved link, owner or mode could leave the copy writable by another user. */
function copyTree(from: string, to: string): void {
  if (statSync(from).isDirectory()) {
    for (const name of readdirSync(from)) copyTree(join(from, name), join(to, name));
  } else {
    mkdirSync(dirname(to), { recursive: true });
    writeFileSync(to, readFileSync(from), { mode: 0o755, flush: true });
  }
}
