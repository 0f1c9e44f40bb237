import { mkdirSync, openSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import * as z from "zod";
import type { Cursor } from "../../audit/follow.ts";
import { readStatement, uint48Schema } from "../../audit/statement.ts";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { tryLock } from "../../platform/libc.ts";
import { replaceFile } from "../../system/files.ts";
import { encodeJsonLine } from "../../system/json.ts";
import { createFileError } from "../files.ts";

const CURSOR_FORMAT = "sealpost-audit-cursor/1";

const cursorSchema = z.object({
  format: z.literal(CURSOR_FORMAT),
  signer: z.string(),
  seq: uint48Schema,
  time: uint48Schema.optional(),
});

/** The file in which an exporter stores its position in the log of `signer`. It is locked until the process exits. */
export class CursorFile {
  readonly path: string;
  readonly #signer: string;

  constructor(path: string, signer: string) {
    this.path = path;
    this.#signer = signer;
    let lockDescriptor: number;
    try {
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      lockDescriptor = openSync(`${path}.lock`, "a", 0o600);
    } catch (error) {
      const hint = "Name a file in a writable directory with --cursor.";
      throw createInvalidRequestError(createFileError(path, "written", error).message, hint);
    }
    if (tryLock(lockDescriptor)) return;
    const hint = "Stop that exporter, or name another file with --cursor.";
    throw new SealpostError("busy", `Another exporter is using the cursor ${path}.`, hint);
  }

  /** Returns undefined if the file does not exist. */
  load(): Cursor | undefined {
    let text: string;
    try {
      text = readFileSync(this.path, "utf8");
    } catch (error) {
      if (getSystemCode(error) === "ENOENT") return undefined;
      throw createFileError(this.path, "read", error);
    }
    const cursor = readStatement(cursorSchema, text);
    if (cursor?.signer === this.#signer) return { seq: cursor.seq, time: cursor.time };
    throw createInvalidRequestError(
      `${this.path} is ${cursor ? "the cursor of another log" : "not a cursor file"}.`,
      "Name another file with --cursor, and set the starting point with --after.",
    );
  }

  save(cursor: Cursor): void {
    try {
      replaceFile(this.path, encodeJsonLine({ format: CURSOR_FORMAT, signer: this.#signer, ...cursor }));
    } catch (error) {
      const message = `The records up to ${cursor.seq} were delivered, but ${createFileError(this.path, "written", error).message}`;
      throw new SealpostError("output_not_saved", message, `Make it writable, and resume with --after ${cursor.seq}.`);
    }
  }
}
