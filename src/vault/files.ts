import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { getSystemCode, SealpostError } from "../errors/errors.ts";
import { replaceFile } from "../system/files.ts";

const RETRY_INTERVAL_MS = 500;

interface PendingWrite {
  /** Ciphertext, so a locked daemon may hold it. */
  bytes: Uint8Array;
  onWritten: () => void;
}

/** By path, the content that this process could not write yet. It supersedes the file's content. */
const pendingWrites = new Map<string, PendingWrite>();
let retryLoop: Promise<void> | undefined;

export function writeVaultFile(path: string, bytes: Uint8Array): void {
  try {
    replaceFile(path, bytes);
  } catch (error) {
    const message = `The vault could not be saved (${getSystemCode(error)}). No stored data was lost.`;
    throw new SealpostError(
      "audit_unavailable",
      message,
      "Free some disk space or make the home directory writable, then retry.",
    );
  }
  const pending = pendingWrites.get(path);
  pendingWrites.delete(path);
  pending?.onWritten();
}

/**
 * Writes `bytes` to `path`, or retains them and retries until a write to `path` succeeds. Calls `onWritten` at that
 * time, unless another call supersedes this one.
 */
export function writeVaultFileWithRetry(path: string, bytes: Uint8Array, onWritten: () => void): void {
  pendingWrites.set(path, { bytes, onWritten });
  if (!flushPendingWrites()) retryLoop ??= retryPendingWrites();
}

/** Attempts each pending write once, and returns whether none remains. */
export function flushPendingWrites(): boolean {
  for (const [path, { bytes }] of pendingWrites) {
    try {
      writeVaultFile(path, bytes);
    } catch {
      // The entry stays in `pendingWrites` for the next attempt.
    }
  }
  return !hasPendingWrites();
}

export function hasPendingWrites(): boolean {
  return pendingWrites.size > 0;
}

export async function waitForPendingWrites(): Promise<void> {
  await retryLoop;
}

async function retryPendingWrites(): Promise<void> {
  do await sleep(RETRY_INTERVAL_MS);
  while (!flushPendingWrites());
  retryLoop = undefined;
}

export async function readVaultFile(path: string): Promise<Buffer> {
  const pending = pendingWrites.get(path);
  if (pending) return Buffer.from(pending.bytes);
  try {
    return await readFile(path);
  } catch (error) {
    const cause = getSystemCode(error);
    if (cause === "ENOENT") {
      throw new SealpostError(
        "not_running",
        "There is no vault in this home directory.",
        "Run `sp init`, or check --home.",
      );
    }
    throw new SealpostError("not_running", `The vault cannot be read (${cause}).`, "Run `sp doctor`.");
  }
}
