import { openSync } from "node:fs";
import type { Readable, Writable } from "node:stream";
import { ReadStream, WriteStream } from "node:tty";
import * as clack from "@clack/prompts";
import { Secret } from "../crypto/secret.ts";
import { createInvalidRequestError, SealpostError } from "../errors/errors.ts";
import { escapeInvisible } from "../system/text.ts";

interface Terminal {
  input: Readable;
  output: Writable;
}

/** Returns the validation error for `value`, if any. */
export type Validator = (value: string) => string | undefined;

/** Converts a `SealpostError` thrown by `parse` to a validation message, so that the prompt repeats. */
export function createValidator(parse: (input: string) => unknown): Validator {
  return (input: string): string | undefined => {
    try {
      parse(input);
      return undefined;
    } catch (error) {
      if (error instanceof SealpostError) return escapeInvisible(`${error.message} ${error.hint}`);
      throw error;
    }
  };
}

/** Prompts on /dev/tty, so that standard input and output remain available for pipes. */
async function runPrompt<T>(
  noTerminalHint: string,
  showPrompt: (terminal: Terminal) => Promise<T | symbol>,
): Promise<T> {
  let terminal: { input: ReadStream; output: WriteStream };
  try {
    terminal = { input: new ReadStream(openSync("/dev/tty", "r")), output: new WriteStream(openSync("/dev/tty", "w")) };
  } catch {
    throw createInvalidRequestError("There is no terminal to ask on.", noTerminalHint);
  }
  const value = await showPrompt(terminal);
  terminal.input.destroy();
  terminal.output.destroy();
  if (clack.isCancel(value)) throw createCancelledError();
  return value as T;
}

const WIZARD_HINT = "Run this in a terminal, or write sealpost.yaml and use `sp apply`.";

/** Empty input returns `fallback`, and is rejected if there is none. */
export async function askText(
  message: string,
  options: { fallback?: string; example?: string; check?: Validator } = {},
): Promise<string> {
  const { fallback, example, check } = options;
  const validate = (input = ""): string | undefined => {
    const value = input.trim() || fallback;
    return value === undefined ? "A value is required." : check?.(value);
  };
  const value = await runPrompt<string>(WIZARD_HINT, (terminal) =>
    clack.text({ ...terminal, message, placeholder: fallback || example, defaultValue: fallback, validate }),
  );
  return value?.trim() || (fallback ?? "");
}

export function askChoice<T extends string>(
  message: string,
  choices: { value: T; label: string; hint?: string }[],
): Promise<T> {
  return runPrompt<T>(
    WIZARD_HINT,
    (terminal) => clack.select<string>({ ...terminal, message, options: choices, maxItems: 12 }) as Promise<T | symbol>,
  );
}

export function askYes(message: string, noTerminalHint = WIZARD_HINT, initialValue = false): Promise<boolean> {
  return runPrompt<boolean>(noTerminalHint, (terminal) => clack.confirm({ ...terminal, message, initialValue }));
}

/** Throws unless the user confirms or `options.yes` is set. */
export async function requireConfirmation(message: string, options: { yes?: boolean }): Promise<void> {
  if (!options.yes && !(await askYes(message, "Add --yes to skip the confirmation."))) throw createCancelledError();
}

export async function askHidden(message: string, noTerminalHint: string, check?: Validator): Promise<Secret> {
  const validate = (input = ""): string | undefined =>
    input.trim() === "" ? "A value is required." : check?.(input.trim());
  return new Secret(
    (await runPrompt<string>(noTerminalHint, (terminal) => clack.password({ ...terminal, message, validate }))).trim(),
  );
}

function createCancelledError(): SealpostError {
  return new SealpostError("cancelled", "Stopped.", "Run the command again when you are ready.");
}
