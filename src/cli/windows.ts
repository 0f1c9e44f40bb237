// Approval windows and expired requests on the command line.
import { selectWindowScope } from "../approval/window.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import { formatCallLine } from "../protocol/prompt-rows.ts";
import type { ApprovalPrompt, Overview } from "../protocol/views.ts";
import { describeWindowDuration, formatWindowLine, type WindowChoice } from "../protocol/windows.ts";
import { parseDuration } from "../system/duration.ts";
import { escapeInvisible } from "../system/text.ts";

/** Returns the window that the operator's `durationText` and `scope` name. Throws `invalid_request`. */
export function parseWindowChoice(durationText: string, scope: string | undefined): WindowChoice {
  const duration = durationText.trim().toLowerCase() === "command" ? "command" : parseDuration(durationText);
  if (duration !== undefined) return { duration, scope };
  throw createInvalidRequestError(
    "An approval window is `command`, or a duration with its unit, such as 15m.",
    "Write it like 90s, 15m or 1h.",
  );
}

/** Returns a phrase that states all terms of `choice`. Throws `invalid_request` if `prompt` does not offer it. */
export function describeWindowChoice({ window: offer }: ApprovalPrompt, choice: WindowChoice): string {
  const { admits } = selectWindowScope(offer?.scopes ?? [], offer?.max_duration_s ?? 0, choice);
  return escapeInvisible(`${offer && describeWindowDuration(offer, choice.duration)}: ${admits}`);
}

/** Returns the expired requests and the open windows of `overview`, without an empty list. The lines are escaped. */
export function listApprovalSections({ expired = [], windows = [] }: Overview): { heading: string; lines: string[] }[] {
  return [
    { heading: "Expired before you decided", lines: expired.map(formatCallLine) },
    { heading: "Open approval windows", lines: windows.map((window) => formatWindowLine(window, Date.now())) },
  ].flatMap(({ heading, lines }) => (lines.length > 0 ? [{ heading, lines: lines.map(escapeInvisible) }] : []));
}
