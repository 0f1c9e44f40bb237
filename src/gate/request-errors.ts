import { SealpostError } from "../errors/errors.ts";

export function createExpiredError(): SealpostError {
  const hint = "Ask your user to be ready, then make the call again.";
  return new SealpostError("expired", "The request expired, and nothing ran.", hint);
}

export function createBusyError(message: string): SealpostError {
  return new SealpostError("busy", message, "Wait for the open requests, or cancel some, then retry.");
}

export function createAuditUnavailableError(): SealpostError {
  const message = "The audit log cannot be written, so nothing runs.";
  return new SealpostError("audit_unavailable", message, "Ask your user to run `sp doctor`.");
}

export function createCancelledError(): SealpostError {
  return new SealpostError("cancelled", "The caller cancelled it.", "Make the call again if you still need it.");
}

export function createInaccessibleRequestError(): SealpostError {
  return new SealpostError(
    "not_granted",
    "That request is outside the names that this process was started with.",
    "Do not retry. Wait for it or cancel it from the process that made it.",
  );
}

/** Replaces an error whose `code` would wrongly tell the caller that nothing ran. */
export function createLostResultError({ code }: SealpostError): SealpostError {
  return new SealpostError(
    "outcome_unknown",
    `The request was started and may have taken effect, but its result is no longer available (${code}).`,
    "Do not repeat it before you have checked the target's state.",
  );
}
