import { randomUUID } from "node:crypto";
import { closeSync, openSync, readSync, statfsSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { SealpostError } from "../errors/errors.ts";

/** Spool files leave this much of the disk to the audit log, without which nothing runs. */
const DISK_RESERVE_BYTES = 64 * 1024 ** 2;
const READ_BYTES = 256 * 1024;

/** A temporary file that is unlinked on creation, so that no process can open or replace it by name. */
export class SpoolFile {
  readonly #directory: string;
  #fd: number | undefined;
  #size = 0;

  /** The file is created in `directory` by the first `appendChunk`. */
  constructor(directory: string) {
    this.#directory = directory;
  }

  /** Throws a system error, such as ENOSPC. */
  appendChunk(chunk: Buffer): void {
    const { bavail, bsize } = statfsSync(this.#directory);
    if (bavail * bsize < DISK_RESERVE_BYTES + chunk.length) throw { code: "ENOSPC" };
    if (this.#fd === undefined) {
      const path = join(this.#directory, `spool-${randomUUID()}`);
      this.#fd = openSync(path, "wx+", 0o600);
      unlinkSync(path);
    }
    writeFileSync(this.#fd, chunk);
    this.#size += chunk.length;
  }

  /** Reads are synchronous, so that none is in progress when the descriptor is closed and its number reused. */
  *readChunks(start = 0, end: number = this.#size): Generator<Buffer> {
    for (let offset = start; offset < end;) {
      const chunk = Buffer.allocUnsafe(Math.min(READ_BYTES, end - offset));
      const length = this.#fd === undefined ? 0 : readSync(this.#fd, chunk, 0, chunk.length, offset);
      if (length === 0) throw new SealpostError("cancelled", "The request has ended.", "Make the call again.");
      offset += length;
      yield chunk.subarray(0, length);
    }
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}
