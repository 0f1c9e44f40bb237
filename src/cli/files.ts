import { isUtf8 } from "node:buffer";
import { createReadStream, fstatSync, openSync, rmSync, writeFileSync } from "node:fs";
import type { Readable } from "node:stream";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../errors/errors.ts";

// Files that a user names on the command line.

const MAX_FILE_BYTES = 32 * 1024 * 1024;
const CHUNK_BYTES = 256 * 1024;

const ERROR_HINTS: Record<string, string> = {
  EACCES: "Check its permissions, and those of its directory.",
  EEXIST: "The path already exists, and is not overwritten. Choose another name.",
  EISDIR: "Name a file, not a directory.",
  ENOSPC: "Free some disk space, and retry.",
  EROFS: "Choose a path on a writable file system.",
};

export function createFileError(path: string, action: "read" | "written" | "created", error: unknown): SealpostError {
  const cause = getSystemCode(error) ?? "unknown";
  return createInvalidRequestError(`${path} cannot be ${action} (${cause}).`, ERROR_HINTS[cause] ?? "Check the path.");
}

/** Opens `path`, or standard input for `-`. An invalid path throws here, not at the first read. */
export function openInput(path: string): Readable {
  if (path === "-") return process.stdin;
  try {
    const fd = openSync(path, "r");
    if (fstatSync(fd).isDirectory()) throw { code: "EISDIR" };
    return createReadStream("", { fd, highWaterMark: CHUNK_BYTES });
  } catch (error) {
    throw createFileError(path, "read", error);
  }
}

export async function readBytes(source: Readable, label: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of source) {
      size += chunk.length;
      if (size > MAX_FILE_BYTES) break;
      chunks.push(chunk);
    }
  } catch (error) {
    throw createFileError(label, "read", error);
  }
  if (size <= MAX_FILE_BYTES) return Buffer.concat(chunks);
  throw new SealpostError("too_large", `${label} is larger than 32 MiB.`, "Check that it is the right file.");
}

/** Reads UTF-8 text and strips its byte order mark. With a `source`, `name` is used only in error messages. */
export async function readText(name: string, source: Readable = createReadStream(name)): Promise<string> {
  const bytes = await readBytes(source, name);
  if (isUtf8(bytes) && !bytes.includes(0)) return new TextDecoder().decode(bytes);
  throw createInvalidRequestError(
    `${name} is not UTF-8 text: it may be UTF-16, Latin-1 or binary.`,
    "Save it as UTF-8 and retry.",
  );
}

/** Creates `path` with mode 0600. Fails if it exists, and removes a partially written file. */
export function writeNewFile(path: string, content: string | Uint8Array): void {
  try {
    writeFileSync(path, content, { flag: "wx", mode: 0o600, flush: true });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).syscall !== "open") rmSync(path, { force: true });
    throw createFileError(path, "written", error);
  }
}
