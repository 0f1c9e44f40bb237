import { isUtf8 } from "node:buffer";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { getSystemCode } from "../../errors/errors.ts";
import { processTree } from "../../platform/process-tree.ts";
import { isInForeground } from "../../platform/terminal.ts";
import { isFromDescendant } from "./descendants.ts";
import type { Environment } from "./environment.ts";
import type { RunProxy } from "./proxy.ts";

const FORWARDED_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"] as const;
/** The exit codes that a shell uses. */
const EXIT_CODES = { cannotRun: 126, notFound: 127 };

/** An exit code, or the signal that ended the command. */
export type ExitStatus = number | NodeJS.Signals;

/** The inputs that `runCommand` and `Sandbox.run` need to start the command. */
export interface LaunchOptions {
  argv: string[];
  inherited: Environment;
  /** Call it once. It takes tens of milliseconds, so a sandbox starts meanwhile. */
  prepareProxy(): Promise<PreparedProxy>;
  printNotice(text: string): void;
}

export interface PreparedProxy {
  proxy: RunProxy;
  buildEnvironment(inherited: Environment, port: number): Environment;
}

/** Runs the command on this process's own terminal, with the proxy on a loopback port. */
export async function runCommand({ argv, inherited, prepareProxy, printNotice }: LaunchOptions): Promise<ExitStatus> {
  const { proxy, buildEnvironment } = await prepareProxy();
  const server = createServer((socket) => proxy.accept(socket, isFromDescendant));
  await once(server.listen(0, "127.0.0.1"), "listening");
  // An accept error, such as EMFILE, must not end the run.
  server.on("error", () => {});
  const env = buildEnvironment(inherited, (server.address() as AddressInfo).port);
  let child: ChildProcess | undefined;
  processTree.adoptOrphans(() => child?.pid);
  // The terminal also sends keyboard signals to the child, and many programs treat a second signal differently.
  onSignals((signal) => (isKeyboardSignal(signal) && isInForeground()) || child?.kill(signal));
  const [program = "", ...args] = preserveArgvBytes(argv);
  try {
    child = spawn(program, args, { env, stdio: listInheritedDescriptors(argv) });
    return await waitForExit(child);
  } catch (error) {
    const isMissing = getSystemCode(error) === "ENOENT";
    printNotice(`sp: ${argv[0]}: ${isMissing ? "command not found" : `cannot be run (${getSystemCode(error)})`}`);
    return isMissing ? EXIT_CODES.notFound : EXIT_CODES.cannotRun;
  }
}

export function onSignals(listener: (signal: NodeJS.Signals) => unknown): void {
  for (const signal of FORWARDED_SIGNALS) process.on(signal, listener);
}

export function isKeyboardSignal(signal: NodeJS.Signals): boolean {
  return signal === "SIGINT" || signal === "SIGQUIT";
}

export async function waitForExit(child: ChildProcess): Promise<ExitStatus> {
  const [code, signal] = await once(child, "exit");
  return code ?? signal;
}

/**
 * Returns a command that runs `argv` with its original bytes. Node decodes arguments as UTF-8, so an invalid one is
 * read from /proc and recreated by a shell.
 */
export function preserveArgvBytes(argv: string[]): string[] {
  if (process.platform !== "linux" || !argv.some((argument) => argument.includes("\uFFFD"))) return argv;
  const rawArgv = readFileSync("/proc/self/cmdline", "latin1")
    .split("\0")
    .slice(-argv.length - 1, -1);
  const scriptLines = rawArgv.map((argument, index) => {
    const bytes = Buffer.from(argument, "latin1");
    if (isUtf8(bytes)) return `set -- "$@" "\${${index + 1}}"`;
    const octal = [...bytes].map((byte) => `\\${byte.toString(8)}`).join("");
    // The final dot prevents command substitution from removing trailing line feeds.
    return `word=$(printf '${octal}.'); set -- "$@" "\${word%.}"`;
  });
  return ["/bin/sh", "-c", [...scriptLines, `shift ${argv.length}`, 'exec "$@"'].join("\n"), "sp", ...argv];
}

/** Returns the `stdio` option: descriptors 0 to 2, and each one that `argv` names as /dev/fd/N, as `<(…)` does. */
function listInheritedDescriptors(argv: string[]): (number | "ignore")[] {
  const referencedFds = argv
    .flatMap((argument) => /\/(?:dev|proc\/self)\/fd\/(\d{1,3})$/.exec(argument)?.[1] ?? [])
    .map(Number);
  const isOpen = (fd: number): boolean => fd <= 2 || (referencedFds.includes(fd) && existsSync(`/dev/fd/${fd}`));
  return Array.from({ length: Math.max(2, ...referencedFds) + 1 }, (_, fd) => (isOpen(fd) ? fd : "ignore"));
}
