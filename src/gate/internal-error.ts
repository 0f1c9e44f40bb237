import { getSystemCode, SealpostError } from "../errors/errors.ts";

const MAX_MESSAGE_LENGTH = 300;
const MAX_STACK_FRAMES = 5;

/** Replaces each stored secret in `text`. */
export type MaskText = (text: string) => string;

/** An exception that Sealpost did not expect. `maskedCause` is for the audit log, and is never sent to a client. */
export class InternalError extends SealpostError {
  readonly maskedCause: string;

  /** `maskText` is undefined while the vault is locked. */
  constructor(error: unknown, maskText: MaskText | undefined, message: string, hint: string) {
    super("internal_error", message, hint);
    this.maskedCause = describeException(error, maskText);
  }
}

/** Returns the masked cause of an `InternalError`, and undefined for any other `error`. */
export function getMaskedCause(error: SealpostError): string | undefined {
  return error instanceof InternalError ? error.maskedCause : undefined;
}

/**
 * Returns the class, system code, message and top stack frames of `error`. Without `maskText` the message is omitted.
 * It is also cut at its first quotation mark: runtime errors quote a fragment of their input, which no mask matches.
 */
function describeException(error: unknown, maskText: MaskText | undefined): string {
  if (!(error instanceof Error)) return `A value of type ${typeof error} was thrown.`;
  const message = maskText?.(error.message)
    .replace(/["'`].*/s, "…")
    .slice(0, MAX_MESSAGE_LENGTH);
  const frames = error.stack?.replace(error.message, "").match(/(?<=^ +)at .*/gm) ?? [];
  const headline = [error.name, getSystemCode(error), message].filter(Boolean).join(": ");
  return [headline, ...frames.slice(0, MAX_STACK_FRAMES)].join("\n");
}
