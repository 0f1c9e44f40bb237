import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getCACertificates } from "node:tls";
import { expect, onTestFinished, test, vi } from "vitest";
import { checkMemory } from "../../src/cli/doctor/system.ts";
import { createPrivateNode } from "../../src/client/private-node.ts";
import { writeCaBundles } from "../../src/frontends/proxy/ca-bundle.ts";
import { platform } from "../../src/platform/platform.ts";

const isMacos = process.platform === "darwin";

function createDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "sp-macos-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  return directory;
}

function writeCodesignStandIn(directory, script) {
  const path = join(directory, "codesign");
  writeFileSync(path, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return path;
}

function startProcess(program, args) {
  const child = spawn(program, args);
  onTestFinished(() => child.kill());
  return child.pid;
}

test("the private Node runs, and is signed with the hardened runtime and without get-task-allow", () => {
  const directory = createDirectory();
  const codesign = writeCodesignStandIn(directory, `{ echo "$@"; /bin/cat "$7"; } > ${directory}/call`);
  const node = createPrivateNode(join(directory, "node"), codesign);
  expect(execFileSync(node, ["-p", "6 * 7"], { encoding: "utf8", env: {} })).toBe("42\n");
  const call = readFileSync(join(directory, "call"), "utf8");
  expect(call).toMatch(/^--force --sign - --options runtime .*allow-jit/s);
  expect(call).not.toMatch(/get-task-allow|dyld-environment/);
});

test("a copy of Node that cannot be signed is removed, and the error quotes codesign", () => {
  const directory = createDirectory();
  const codesign = writeCodesignStandIn(directory, "echo 'internal error' >&2; exit 1");
  expect(() => createPrivateNode(join(directory, "node"), codesign)).toThrow("internal error");
  expect(readdirSync(join(directory, "node/bin"))).toEqual([]);
});

test("the doctor reports a daemon whose memory is readable as a problem", () => {
  const spy = vi.spyOn(platform, "isMemoryProtected").mockImplementation((pid) => pid === 7);
  onTestFinished(() => spy.mockRestore());
  expect([7, 8].map((pid) => checkMemory({}, { pid })[0].level)).toEqual(["ok", "problem"]);
});

test("on macOS, Go is told to use a bundle that also has the system's roots", () => {
  const variables = writeCaBundles(createDirectory(), getCACertificates("bundled")[0], { GODEBUG: "a=1" }, "darwin");
  expect(variables.GODEBUG).toBe("a=1,x509sslcertoverrideplatform=1");
  const bundle = readFileSync(variables.SSL_CERT_FILE, "utf8");
  expect(getCACertificates("system").filter((root) => !bundle.includes(root.trim()))).toEqual([]);
});

test("a shell whose input is a pipe does not read a terminal", () => {
  expect(platform.readsTerminal(startProcess("/bin/sh", []))).toBe(false);
});

test.runIf(isMacos)("the kernel protects the memory of the private Node, and not that of the original", () => {
  const programs = [createPrivateNode(createDirectory()), process.execPath];
  const pids = programs.map((program) => startProcess(program, ["-e", "process.stdin.resume()"]));
  expect(pids.map(platform.isMemoryProtected)).toEqual([true, false]);
});
