import { createHash } from "node:crypto";
import { access, open, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { Caller } from "./caller-types.ts";
import { readProgramOutput } from "./libc.ts";
import { platform } from "./platform.ts";

const INTERPRETER = /^(node|nodejs|deno|bun|python|ruby|perl|php|java|(ba|da|z|k)?sh)[\d.]*$/;
const MAX_SCRIPT_LENGTH = 300;
const MAX_IMAGE_BYTES = 1024 ** 3;
const READ_BYTES = 256 * 1024;
const MAX_CACHE_SIZE = 256;

type Provenance = Pick<Caller, "digest" | "origin">;
const provenanceCache = new Map<string, Promise<Provenance>>();
const userNameCache = new Map<number, Promise<string | undefined>>();

/** Returns the details of process `pid` that can be read synchronously. */
export function readProcessSummary(pid: number): Pick<Caller, "executable" | "script" | "directory"> {
  const executable = platform.getExecutable(pid);
  const script = INTERPRETER.test(basename(executable ?? "")) ? getScriptName(platform.getArguments(pid)) : undefined;
  return { executable, script: script?.slice(0, MAX_SCRIPT_LENGTH), directory: platform.getWorkingDirectory(pid) };
}

/** Adds the details that need disk I/O or a subprocess to `caller`, and calls `onChange` after each. Never rejects. */
export async function loadCallerDetails(caller: Caller, onChange: () => void): Promise<void> {
  const addDetails = (details: Partial<Caller>): void => {
    Object.assign(caller, details);
    onChange();
  };
  await Promise.allSettled([
    getProvenance(caller).then(addDetails),
    caller.directory &&
      findRepository(getRootDirectory(caller), caller.directory).then((repository) => addDetails({ repository })),
    getUserName(caller.uid).then((user) => addDetails({ user })),
  ]);
}

export function getUserName(uid: number): Promise<string | undefined> {
  const user =
    userNameCache.get(uid) ??
    readProgramOutput("/usr/bin/id", ["-nu", String(uid)]).then((output) => output?.stdout.trim());
  userNameCache.set(uid, user);
  return user;
}

/**
 * Returns only the script's name, because other arguments may be private. Returns `title` if there are no arguments.
 */
function getScriptName([title, ...args]: string[]): string | undefined {
  if (args.length === 0) return title;
  const scriptIndex = args.findIndex((argument) => !argument.startsWith("-"));
  return /^(-[a-z]*[cep]|--eval|--print)$/.test(args[scriptIndex - 1] ?? "") ? "(inline code)" : args[scriptIndex];
}

async function getProvenance({ pid, executable }: Caller): Promise<Provenance> {
  const image = platform.getImagePath(pid);
  if (image === undefined || executable === undefined) return {};
  const [imageStats, pathStats] = await Promise.all([stat(image), stat(executable).catch(() => undefined)]);
  if (imageStats.size > MAX_IMAGE_BYTES) return {};
  // In another mount namespace, any program can have the path of a packaged program.
  const isSameFile = imageStats.dev === pathStats?.dev && imageStats.ino === pathStats.ino;
  const key = [executable, imageStats.dev, imageStats.ino, imageStats.ctimeMs].join(":");
  if (provenanceCache.size >= MAX_CACHE_SIZE) provenanceCache.clear();
  const provenance = provenanceCache.get(key) ?? readProvenance(image, isSameFile ? executable : undefined);
  provenanceCache.set(key, provenance);
  provenance.catch(() => provenanceCache.delete(key));
  return provenance;
}

async function readProvenance(image: string, executable: string | undefined): Promise<Provenance> {
  const [origin, digest] = await Promise.all([executable && platform.getOrigin(executable), hashFile(image)]);
  return { digest, origin };
}

/** Reuses one buffer. The chunks of a stream would stay allocated until a collection, 64 MB for Node's executable. */
async function hashFile(path: string): Promise<string> {
  await using file = await open(path);
  const hash = createHash("sha256");
  const buffer = Buffer.allocUnsafe(READ_BYTES);
  for (;;) {
    const { bytesRead } = await file.read(buffer);
    if (bytesRead === 0) return hash.digest("hex");
    hash.update(buffer.subarray(0, bytesRead));
  }
}

/** A sandboxed caller's paths are relative to its own root directory. */
function getRootDirectory({ pid, confinement }: Caller): string {
  return confinement === "sandbox" && process.platform === "linux" ? `/proc/${pid}/root` : "/";
}

async function findRepository(root: string, directory: string): Promise<string | undefined> {
  try {
    await access(join(root, directory, ".git"));
    return directory;
  } catch {
    return dirname(directory) === directory ? undefined : findRepository(root, dirname(directory));
  }
}
