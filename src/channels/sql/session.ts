// The contract between the executor and each engine.
import type { Readable } from "node:stream";
import { SealpostError } from "../../errors/errors.ts";
import { recordTransferredBytes } from "../../system/heap.ts";
import { MAX_ROW_BYTES } from "./limits.ts";
import type { ResultWriter } from "./result-writer.ts";
import type { SqlAction } from "./types.ts";

/** One authenticated connection to a server. It runs one statement at a time. */
export interface SqlSession {
  readonly isClosed: boolean;
  /**
   * Runs `action`, and resolves with the summary of a committed write. Throws `StatementError`, or a `SealpostError`
   * for a refusal. Any other error means that the connection is lost.
   */
  runStatement(action: SqlAction, writer: ResultWriter, progress: Progress): Promise<string | undefined>;
  /** Resolves when no transaction, lock or setting of the last statement remains. */
  resetState(): Promise<void>;
  /** Closes the connection, and cancels its statement on the server if one is running. `runStatement` then rejects. */
  close(): void;
}

export interface Progress {
  /** `committing` also covers a statement that commits by itself. */
  phase: "unsent" | "running" | "committing";
}

/** The statement ran and failed. `message` is the text for standard error. */
export class StatementError extends Error {}

/** `labelledLines` are pairs such as `["HINT", text]`. One without text is left out. */
export function createServerError(
  sqlState: string,
  message: string,
  ...labelledLines: [string, unknown][]
): StatementError {
  const lines = labelledLines.flatMap(([label, text]) => (text ? [`${label}: ${text}`] : []));
  return new StatementError([`ERROR: ${message} (SQLSTATE ${sqlState})`, ...lines].join("\n"));
}

export function createRowLimitError(
  affectedRows: number,
  limit: number,
  outcome = "It was rolled back.",
): StatementError {
  return new StatementError(
    `ERROR: The statement affected ${affectedRows} rows, and max_affected_rows is ${limit}. ${outcome}\n` +
      "HINT: Narrow the statement, or repeat it with a higher max_affected_rows.",
  );
}

/** Calls `onExceeded` when `socket` has received `MAX_ROW_BYTES` since the returned function was last called. */
export function limitRowSize(socket: Readable, onExceeded: (error: SealpostError) => void): () => void {
  let byteCount = 0;
  socket.on("data", (chunk: Buffer) => {
    recordTransferredBytes(chunk.length);
    byteCount += chunk.length;
    if (byteCount > MAX_ROW_BYTES) onExceeded(createRowTooLargeError(MAX_ROW_BYTES));
  });
  return (): void => {
    byteCount = 0;
  };
}

export class RowTooLargeError extends SealpostError {}

export function createRowTooLargeError(maxBytes: number): RowTooLargeError {
  const hint = "Select fewer columns, or a part of the large value.";
  return new RowTooLargeError("too_large", `A row is larger than ${maxBytes} bytes.`, hint);
}
