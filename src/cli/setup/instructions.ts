import { createInvalidRequestError } from "../../errors/errors.ts";
import { AGENT_INSTRUCTIONS } from "../../frontends/mcp/instructions.ts";
import { detectLineEnding } from "./format.ts";

const START_MARKER = "<!-- sealpost:start -->";
const END_MARKER = "<!-- sealpost:end -->";
const SECTION = [START_MARKER, "## Sealpost", "", AGENT_INSTRUCTIONS, END_MARKER].join("\n");

/** Returns the Markdown `text` with Sealpost's section appended, or updated in place. */
export function setInstructions(text: string): string {
  const eol = detectLineEnding(text);
  const section = SECTION.replaceAll("\n", eol);
  const parts = splitAtSection(text);
  if (parts) return parts.before + section + parts.after;
  const separator = text === "" ? "" : eol.repeat(text.endsWith(eol) ? 1 : 2);
  return text + separator + section + eol;
}

/** Returns `text` without Sealpost's section and the blank line before it. */
export function removeInstructions(text: string): string {
  const parts = splitAtSection(text);
  if (!parts) return text;
  return parts.before.replace(/(?<=\n)\r?\n$/, "") + parts.after.replace(/^\r?\n/, "");
}

/** Returns undefined if `text` has no section. Throws for unpaired markers, because the user's text may follow one. */
function splitAtSection(text: string): { before: string; after: string } | undefined {
  const [before = "", ...startParts] = text.split(START_MARKER);
  const [beforeEnd = "", ...endParts] = text.split(END_MARKER);
  if (startParts.length + endParts.length === 0) return undefined;
  if (startParts.length === 1 && endParts.length === 1 && before.length < beforeEnd.length) {
    return { before, after: endParts.join("") };
  }
  throw createInvalidRequestError(
    `It must contain ${START_MARKER} and ${END_MARKER} once each, in that order.`,
    "Correct or remove the markers, and retry.",
  );
}
