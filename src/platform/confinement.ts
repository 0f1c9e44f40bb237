// Linux system calls that the sandbox's init process makes on its main thread, before it executes the command.
import { closeSync, openSync } from "node:fs";
import { constants } from "node:os";
import { getSystemErrorName } from "node:util";
import koffi from "koffi";
import { libc } from "./libc.ts";

/** These numbers are the same on x86-64 and AArch64. */
const SYSCALL = { mountSetattr: 442, landlockCreateRuleset: 444, landlockAddRule: 445, landlockRestrictSelf: 446 };
export const O_PATH = 0o10000000;
const AT_FDCWD = -100;
const CLONE_NEWNS = 0x20000;
const MS_BIND = 0x1000;
const MS_REC = 0x4000;
const MOUNT_ATTR_RDONLY = 1n;
const PR_CAPBSET_READ = 23;
const PR_CAPBSET_DROP = 24;
const CAPABILITY_VERSION_3 = 0x20080522;
const LANDLOCK_CREATE_RULESET_VERSION = 1;
const LANDLOCK_RULE_PATH_BENEATH = 1;
const LANDLOCK_ACCESS_FS_REFER = 1n << 13n;
const LANDLOCK_ACCESS_FS_RESOLVE_UNIX = 1n << 16n;
const RESOLVE_UNIX_ABI = 9;

export interface BindMount {
  path: string;
  readOnly: boolean;
}

/** Whether the kernel can restrict connections to pathname Unix sockets, which Linux 7.1 with Landlock can. */
export function canRestrictUnixSockets(): boolean {
  return createRuleset(null, 0, LANDLOCK_CREATE_RULESET_VERSION) >= RESOLVE_UNIX_ABI;
}

/**
 * Puts this thread and its descendants in a Landlock domain, which cannot inspect a process outside it. If
 * `canRestrictUnixSockets`, it also denies every pathname Unix socket that was created outside it, except those at or
 * below `allowedSocketPaths`. Requires Linux 5.19 with Landlock.
 */
export function enterLandlockDomain(allowedSocketPaths: string[]): void {
  const socketAccess = canRestrictUnixSockets() ? LANDLOCK_ACCESS_FS_RESOLVE_UNIX : 0n;
  const addRule = libc.func("long syscall(long number, long ruleset, long type, void *rule, long flags)");
  const restrictSelf = libc.func("long syscall(long number, long ruleset, long flags)");
  const attributes = BigUint64Array.of(socketAccess | LANDLOCK_ACCESS_FS_REFER);
  const ruleset = checkResult("landlock_create_ruleset", createRuleset(attributes, attributes.byteLength, 0));
  const allowAccess = (path: string, access: bigint): void => {
    const fd = openSync(path, O_PATH);
    const rule = BigUint64Array.of(access, BigInt(fd));
    checkResult(
      `landlock_add_rule ${path}`,
      addRule(SYSCALL.landlockAddRule, ruleset, LANDLOCK_RULE_PATH_BENEATH, rule, 0),
    );
    closeSync(fd);
  };
  // Every ruleset denies renames between directories unless a rule allows them.
  allowAccess("/", LANDLOCK_ACCESS_FS_REFER);
  if (socketAccess) for (const path of allowedSocketPaths) allowAccess(path, socketAccess);
  checkResult("landlock_restrict_self", restrictSelf(SYSCALL.landlockRestrictSelf, ruleset, 0));
  closeSync(ruleset);
}

/** Binds each of `mounts` onto itself, in order, in a new mount namespace. Requires CAP_SYS_ADMIN and Linux 5.12. */
export function applyBindMounts(mounts: BindMount[]): void {
  const mount = libc.func("int mount(const char *source, const char *target, void *type, long flags, void *data)");
  const setAttributes = libc.func(
    "long syscall(long number, long fd, const char *path, long flags, void *to, long size)",
  );
  const readOnlyAttributes = BigUint64Array.of(MOUNT_ATTR_RDONLY, 0n, 0n, 0n);
  const workingDirectory = process.cwd();
  checkResult("unshare", libc.func("int unshare(int flags)")(CLONE_NEWNS));
  for (const { path, readOnly } of mounts) {
    checkResult(`mount ${path}`, mount(path, path, null, MS_BIND | MS_REC, null));
    if (!readOnly) continue;
    const result = setAttributes(
      SYSCALL.mountSetattr,
      AT_FDCWD,
      path,
      0,
      readOnlyAttributes,
      readOnlyAttributes.byteLength,
    );
    checkResult(`mount_setattr ${path}`, result);
  }
  // The previous working directory may be below a new mount, where the read-only mounts do not apply.
  process.chdir(workingDirectory);
}

/** Empties every capability set of this thread. Requires CAP_SETPCAP. */
export function dropCapabilities(): void {
  const prctl = libc.func("int prctl(int option, long capability, long b, long c, long d)");
  for (let capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++) {
    checkResult("prctl", prctl(PR_CAPBSET_DROP, capability, 0, 0, 0));
  }
  const capset = libc.func("int capset(void *header, void *sets)");
  checkResult("capset", capset(Uint32Array.of(CAPABILITY_VERSION_3, 0), new Uint32Array(6)));
}

/** Undoes Node's changes that `execve` preserves: it ignores SIGPIPE and SIGXFSZ, and may block SIGUSR1. */
export function resetSignals(): void {
  const SIG_SETMASK = 2;
  const setHandler = libc.func("void *signal(int number, void *handler)");
  for (const signal of [constants.signals.SIGPIPE, constants.signals.SIGXFSZ]) setHandler(signal, null);
  libc.func("int sigprocmask(int how, void *mask, void *previous)")(SIG_SETMASK, Buffer.alloc(128), null);
}

function createRuleset(attributes: BigUint64Array | null, size: number, flags: number): number {
  const syscall = libc.func("long syscall(long number, void *attributes, long size, long flags)");
  return syscall(SYSCALL.landlockCreateRuleset, attributes, size, flags);
}

function checkResult(operation: string, result: number): number {
  if (result < 0) throw new Error(`${operation} failed with ${getSystemErrorName(-koffi.errno())}`);
  return result;
}
