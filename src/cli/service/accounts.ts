import { spawnSync } from "node:child_process";
import { userInfo } from "node:os";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import type { Account } from "../../system/child.ts";
import { printNotice } from "../output.ts";

/** Root's PATH may lack these, as it does after `su`. */
const ADMINISTRATOR_PATH = "/usr/sbin:/usr/bin:/sbin:/bin";

export interface User extends Account {
  name: string;
  directory: string;
}

/** Runs `program`, and returns its standard output. Throws with its standard error if it fails. */
export function runSystemProgram(program: string, ...args: string[]): string {
  const env = { PATH: [process.env.PATH, ADMINISTRATOR_PATH].filter(Boolean).join(":"), LC_ALL: "C" };
  const { status, stdout, stderr, error } = spawnSync(program, args, { env, cwd: "/", encoding: "utf8" });
  if (status === 0) return stdout.trim();
  const cause = error ? `it did not start (${getSystemCode(error)}).` : stderr.trim();
  throw new SealpostError("not_running", `${program} ${args[0]} failed: ${cause}`, "Fix that error, and retry.");
}

export function exitsSuccessfully(program: string, ...args: string[]): boolean {
  try {
    runSystemProgram(program, ...args);
    return true;
  } catch {
    return false;
  }
}

/** `user` is a name or a uid. */
export function findUser(user: string): User | undefined {
  if (!exitsSuccessfully("id", "-u", "--", user)) return undefined;
  const [uid, gid] = ["-u", "-g"].map((flag) => Number(runSystemProgram("id", flag, "--", user))) as [number, number];
  const { username, homedir } = runAsUser({ uid, gid }, () => userInfo());
  return { uid, gid, name: username, directory: homedir };
}

export function resolveOperator(user: string | undefined): User {
  const operator = findUser(user ?? "0");
  if (!operator) throw createInvalidRequestError(`There is no user ${user}.`, "Check --operator.");
  if (operator.uid !== 0) return operator;
  throw createInvalidRequestError(
    "Root cannot be the operator: a dedicated user does not isolate the daemon from root.",
    "Run this as the user who owns the vault, or name that user with --operator.",
  );
}

/**
 * Runs the synchronous `action` with the effective ids of one user, so that a symlink in that user's directory cannot
 * redirect root.
 */
export function runAsUser<T>({ uid, gid }: Account, action: () => T): T {
  process.setgroups?.([]);
  process.setegid?.(gid);
  process.seteuid?.(uid);
  try {
    return action();
  } finally {
    process.seteuid?.(0);
    process.setegid?.(0);
  }
}

/** Uses absolute paths, because sudo resets PATH. */
export function runWithSudo(args: string[]): void {
  printNotice("This command requires root, so it runs through sudo.");
  const { status, error } = spawnSync("sudo", ["--", process.execPath, process.argv[1] ?? "", ...args], {
    stdio: "inherit",
  });
  if (error) throw new SealpostError("not_running", "sudo did not start.", `As root, run: sp ${args.join(" ")}`);
  process.exitCode = status ?? 1;
}
