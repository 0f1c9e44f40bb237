import { createInvalidRequestError, type SealpostError } from "../../errors/errors.ts";

/** The fields of a server's entry that `sp setup` owns. Any others are the user's. */
export type EntryFields = { [key: string]: string | number | string[] | EntryFields };

/** A configuration language. The edits keep every byte that they need not change. */
export interface ConfigFormat {
  /** Throws for text that is not in this language. */
  parse(text: string): unknown;
  set(text: string, table: string, name: string, fields: EntryFields): string;
  /** `path` is the keys that lead to the entry. */
  remove(text: string, ...path: string[]): string;
}

/** Reports the `line` number without quoting the line, which may contain a token. */
export function createSyntaxError(language: string, line: number): SealpostError {
  return createInvalidRequestError(`Line ${line} is not valid ${language}.`, "Correct that line and retry.");
}

export function detectLineEnding(text: string): string {
  return /\r\n?|\n/.exec(text)?.[0] ?? "\n";
}
