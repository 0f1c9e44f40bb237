// The checkout and Node may be accessible only to root, so a test that needs another owner or user works on copies.
import { execFileSync } from "node:child_process";
import {
  chmodSync,
  copyFileSync,
  cpSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { listNodeLibraries, listOpensslDirectories } from "../../src/system/node.ts";
import { SP } from "./sealpost.ts";

function copyFile(from, to) {
  mkdirSync(dirname(to), { recursive: true });
  copyFileSync(from, to);
  chmodSync(to, 0o755);
  return to;
}

/** Puts this Node in `prefix`/bin, and the libraries of a launcher such as conda's in `prefix`/lib. */
export function copyNode(prefix) {
  for (const original of listNodeLibraries()) {
    const library = copyFile(original, join(prefix, "lib", basename(original)));
    // OpenSSL would still read the original's settings, which conda leaves writable by a group.
    for (const directory of listOpensslDirectories([library])) {
      const absent = "/".padEnd(directory.length, "_");
      writeFileSync(library, readFileSync(library, "latin1").replaceAll(directory, absent), "latin1");
    }
  }
  return copyFile(process.execPath, join(prefix, "bin/node"));
}

/** Makes a copied Node need one more library, in the `lib` beside its `bin`, and returns that file. */
export function addLibrary(node, name = "libown.so") {
  const small = process.report.getReport().sharedObjects.find((path) => basename(path).startsWith("libdl."));
  const library = copyFile(small, join(node, "../../lib", name));
  execFileSync("patchelf", ["--set-soname", name, library]);
  execFileSync("patchelf", ["--add-needed", name, node]);
  searchFirst(node);
  return library;
}

/** Makes a copied Node look for libraries in `libraryDirectories` before its own `lib`. */
export function searchFirst(node, ...libraryDirectories) {
  const path = [...libraryDirectories, "$ORIGIN/../lib"].join(":");
  // A program that is running cannot be written, but it can be replaced.
  execFileSync("patchelf", ["--force-rpath", "--set-rpath", path, "--output", `${node}.next`, node]);
  renameSync(`${node}.next`, node);
}

/** Puts koffi where the programs in `directory` find it. */
export function copyKoffi(directory) {
  const installed = join(realpathSync(createRequire(SP).resolve("koffi")), "../..");
  for (const name of ["koffi", "@koromix"])
    cpSync(join(installed, name), join(directory, "node_modules", name), { recursive: true });
}

/** Puts the built Sealpost in `directory`, and returns its `sp`. */
export function copySealpost(directory) {
  cpSync(dirname(SP), join(directory, "dist"), { recursive: true });
  writeFileSync(join(directory, "package.json"), '{ "type": "module" }');
  copyKoffi(directory);
  return copyFile(SP, join(directory, "dist/sp.cjs"));
}
