import type { Plan } from "../catalog/types.ts";
import { SealpostError } from "../errors/errors.ts";
import type { Body } from "../protocol/action.ts";
import type { ActionCall } from "../protocol/call.ts";
import { containsMask } from "../redact/masks.ts";

/**
 * Throws `mask_in_request` if `plan` would send a mask. Credential headers and query fields that the plan drops do not
 * count, so a client may return a masked token in `Authorization`.
 */
export function rejectMaskInPlan({ action, params }: Plan, body: Body | undefined): void {
  rejectMask([{ ...action, body: undefined }, params], body);
}

/** `rejectMaskInPlan` for a `call` whose name is not granted yet, where a refusal must not depend on the catalog. */
export function rejectMaskInCall(call: ActionCall, body: Body | undefined): void {
  rejectMask(call.kind === "operation" ? call.params : call, body);
}

function rejectMask(fields: object, body: Body | undefined): void {
  if (!body?.containsMask && !containsMask(JSON.stringify(fields))) return;
  throw new SealpostError(
    "mask_in_request",
    `The request's ${body?.containsMask ? "body contains" : "arguments contain"} a redaction mask, which would ` +
      "overwrite the value that it hides. Nothing was sent.",
    "Leave out the masked field, or send only the fields that change. For data that must round-trip, such as " +
      "Terraform state, ask your user to set `redact: stored-only` on the endpoint, then read the data again.",
  );
}
