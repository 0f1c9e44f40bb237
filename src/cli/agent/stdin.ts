// Decides whether standard input is meant for this command, or only inherited from its caller.

import { once } from "node:events";
import { fstatSync, readdirSync, readlinkSync } from "node:fs";
import { basename } from "node:path";
import type { Readable } from "node:stream";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { createInvalidRequestError } from "../../errors/errors.ts";

/** How long a pipe or socket that the parent process holds open may stay silent before it counts as idle. */
const IDLE_TIMEOUT_MS = { ssh: 1000, unused: 20 };
const SHELL_NAME = /^((ba|da|z|k|mk|a)?sh|fish|busybox)$/;
const LINUX_FIONREAD = 0x541b;
const POLLIN = 1;

/**
 * - `empty`: a terminal, a device, or end of file.
 * - `data`: bytes that were piped or redirected to this command.
 * - `shared`: bytes that the calling shell may read itself, as in a `while read` loop. None has been consumed.
 * - `idle`: open and silent, which is either an unused descriptor or a slow producer.
 */
type StdinState = "empty" | "data" | "shared" | "idle";

/** Returns the input of `sp ssh`, if any. `useStdin` is true for `--stdin`, false for `-n`, and undefined to detect it. */
export async function openCommandInput(useStdin: boolean | undefined): Promise<Readable | undefined> {
  if (useStdin !== undefined) return useStdin ? process.stdin : undefined;
  const state = await getStdinState(IDLE_TIMEOUT_MS.ssh);
  if (state === "empty") return undefined;
  if (state === "data") return process.stdin;
  throw createInvalidRequestError(
    state === "idle"
      ? "Standard input is open but has no data yet, so it may or may not be meant for the command. Nothing ran."
      : "Standard input is shared with the calling shell, so it may or may not be meant for the command. Nothing ran.",
    "Add -n to run the command with no input, or --stdin to send all of standard input. Both go before --.",
  );
}

/** For a call that does not read standard input: throws with `hint` if data was piped or redirected to it. */
export async function rejectUnusedInput(hint: string): Promise<void> {
  if (isSharedWithShell() && !fstatSync(0).isFile()) return;
  if ((await getStdinState(IDLE_TIMEOUT_MS.unused)) !== "data") return;
  throw createInvalidRequestError("Standard input has data that this call would not send. Nothing ran.", hint);
}

async function getStdinState(idleTimeoutMs: number): Promise<StdinState> {
  const stats = fstatSync(0);
  if (!stats.isFile() && !stats.isFIFO() && !stats.isSocket()) return "empty";
  if (isSharedWithShell()) {
    const unreadBytes = await countUnreadBytes(idleTimeoutMs);
    if (unreadBytes === undefined) return "idle";
    if (unreadBytes === 0) return "empty";
    // dash applies `< FILE` to itself before it starts the command. A loop would already have read a line.
    if (!stats.isFile() || unreadBytes < stats.size) return "shared";
  }
  const { stdin } = process;
  const firstRead = once(stdin, "readable").then(
    (): StdinState => (stdin.readableLength > 0 ? "data" : "empty"),
    (): StdinState => "empty",
  );
  if (stats.isFile()) return firstRead;
  // Timers run before I/O, so one more turn of the event loop lets data that has already arrived win.
  const timeout = sleep(idleTimeoutMs, undefined, { ref: false }).then(() => nextTurn<StdinState>("idle"));
  const state = await Promise.race([firstRead, timeout]);
  if (state !== "idle") return state;
  if (stats.isFIFO() && isShellPipeline()) return firstRead;
  stdin.destroy();
  return "idle";
}

/** Whether the parent process is a shell with the same standard input. False where there is no /proc. */
function isSharedWithShell(): boolean {
  return isParentShell() && readProcLink(`${process.ppid}/fd/0`) === readProcLink("self/fd/0");
}

/** A shell closes both ends of the pipes of a pipeline, whereas a program that spawns a child keeps the write end. */
function isShellPipeline(): boolean {
  if (!isParentShell()) return false;
  const pipe = readProcLink("self/fd/0");
  return readdirSync(`/proc/${process.ppid}/fd`).every((fd) => readProcLink(`${process.ppid}/fd/${fd}`) !== pipe);
}

function isParentShell(): boolean {
  return SHELL_NAME.test(basename(readProcLink(`${process.ppid}/exe`)));
}

/** Returns "" if the link cannot be read. */
function readProcLink(path: string): string {
  try {
    return readlinkSync(`/proc/${path}`);
  } catch {
    return "";
  }
}

/** Linux only. Consumes nothing. Returns 0 at end of file, and undefined if nothing arrives within `timeoutMs`. */
async function countUnreadBytes(timeoutMs: number): Promise<number | undefined> {
  const { libc } = await import("../../platform/libc.ts");
  const pollDescriptor = new Int32Array([0, POLLIN]);
  if (libc.func("int poll(void *fds, unsigned long count, int timeout)")(pollDescriptor, 1, timeoutMs) < 1)
    return undefined;
  const byteCount = new Int32Array(1);
  libc.func("int ioctl(int fd, unsigned long request, void *value)")(0, LINUX_FIONREAD, byteCount);
  return byteCount[0];
}
