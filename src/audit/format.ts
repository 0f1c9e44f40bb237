import { formatProgram } from "../protocol/prompt-rows.ts";
import type { CallEntry } from "./calls.ts";
import type { Effect } from "./records.ts";

interface FormattedEntry {
  label: string;
  name: string;
  detail: string;
}

type DetailPart = string | 0 | false | undefined;

const EFFECT_TEXTS: Record<Effect, string> = {
  not_sent: "nothing was sent",
  read_only: "it had started, and only reads",
  unknown: "it may have taken effect",
};

/** Formats `entry` for display. Any field may contain untrusted text from an agent. */
export function formatEntry(entry: CallEntry): FormattedEntry {
  const [label, ...parts] = getEntryParts(entry);
  // These come first, because the console truncates a row and the agent chooses the length of `detail`.
  if ("effect" in entry && entry.effect) parts.unshift(EFFECT_TEXTS[entry.effect]);
  if ("cancellation" in entry && entry.cancellation)
    parts.unshift(`cancelled by ${entry.cancellation.by}: ${entry.cancellation.reason}`);
  if (entry.type !== "session" && "cause" in entry) parts.push(entry.cause);
  return {
    label: entry.unattested ? `${label} (unattested)` : label,
    name: ("name" in entry && entry.name) || "",
    detail: parts.filter(Boolean).join("  "),
  };
}

/** The record of an operation has the operation's name, so that of a fleet's member must name the member too. */
function describeMember({ connection }: { connection?: string }): DetailPart {
  return connection?.includes("/") && `on ${connection}`;
}

function getEntryParts(entry: CallEntry): [what: string, ...detail: DetailPart[]] {
  switch (entry.type) {
    case "session": {
      const label = `session ${entry.event}`;
      if (entry.event === "environment_checked") {
        const { valueCount, newValueCount, secretVariables } = entry;
        const matches = secretVariables.length > 0 && `secrets in ${secretVariables.join(", ")}`;
        return ["environment checked", `${valueCount} values, ${newValueCount} new`, matches];
      }
      if ("window" in entry) {
        const uses = entry.useCount !== undefined && `${entry.useCount} uses`;
        const origin = `${entry.window} of approval ${entry.approval}`;
        return [entry.event.replace("_", " "), origin, entry.cause, entry.by && `by ${entry.by}`, uses, entry.admits];
      }
      if (!("caller" in entry)) return [label, entry.cause, entry.by && `by ${entry.by}`];
      return [label, formatProgram(entry.caller), `pid ${entry.caller.pid}`, entry.caller.directory];
    }
    case "operator":
      return [entry.event, entry.detail, entry.generation && `generation ${entry.generation}`];
    case "request":
      return [`asked: ${entry.kind}`, entry.detail, entry.elevation && `reason: ${entry.elevation.reason}`];
    case "decision":
      return [`${entry.outcome}: ${entry.kind}`, entry.detail, entry.approver && `by ${entry.approver}`, entry.note];
    case "intent":
      return [
        entry.state ?? "intent",
        entry.state === "outcome_unknown" && "no result was recorded",
        entry.approval && `under approval ${entry.approval}`,
        entry.detail,
        describeMember(entry),
        `at ${entry.target}`,
      ];
    case "result": {
      const status = entry.status ?? (entry.exitCode === undefined ? undefined : `exit ${entry.exitCode}`);
      const outcome = [entry.code ?? entry.outcome, status].filter(Boolean).join(" ");
      return [
        outcome,
        entry.detail,
        describeMember(entry),
        entry.note,
        `${entry.size} bytes`,
        entry.redacted > 0 && `${entry.redacted} masked`,
      ];
    }
    case "refusal":
      return [`refused: ${entry.code}`, entry.detail, entry.repeats && `${entry.repeats} more like it`];
  }
}
