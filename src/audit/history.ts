import type { Caller } from "../platform/caller-types.ts";
import { getFleetRequestId } from "../protocol/member-request-id.ts";
import type { EndedPrompt } from "../protocol/prompt-outcome.ts";
import { type ActiveSessions, canComplete } from "./calls.ts";
import { formatEntry } from "./format.ts";
import type { AuditEntry } from "./records.ts";
import { countRefusals } from "./summary.ts";

const MAX_DETAIL_LENGTH = 300;

export interface PastSession {
  id: string;
  caller?: Caller;
  lastActiveAt: number;
  calls: number;
  refusals: number;
  revoked: boolean;
  /** Whether its first record was among those added. Otherwise `calls` and `refusals` are lower bounds. */
  isComplete: boolean;
}

/** The sessions and approval prompts in a range of the log. */
export class History {
  /** Both maps have the least recently changed entry first. */
  readonly #sessions = new Map<string, PastSession>();
  /** A prompt is `interrupted` until its decision is added. */
  readonly #prompts = new Map<string, EndedPrompt>();
  readonly #capacity: number;

  /** Retains `capacity` sessions and as many prompts. */
  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** Records must be added oldest first. */
  addEntry(entry: AuditEntry): void {
    if (!("session" in entry) || typeof entry.session !== "string") return;
    this.#updateSession(entry.session, entry);
    if ("request" in entry && typeof entry.request === "string" && !entry.unattested) {
      this.#updatePrompt(entry.request, entry.session, entry);
    }
  }

  /** Returns the sessions, the most recently active first. */
  listSessions(): PastSession[] {
    return [...this.#sessions.values()].reverse();
  }

  /** Returns the prompts that are no longer open, newest first. */
  listEndedPrompts(activeSessions: ActiveSessions): EndedPrompt[] {
    return [...this.#prompts.values()]
      .filter((prompt) => prompt.outcome !== "interrupted" || !canComplete(prompt, activeSessions))
      .map((prompt) =>
        prompt.callState === "running" && !canComplete(prompt, activeSessions)
          ? { ...prompt, callState: "outcome_unknown" }
          : prompt,
      )
      .reverse();
  }

  #updateSession(id: string, entry: AuditEntry): void {
    const session = this.#sessions.get(id) ?? createSession(id);
    this.#storeLast(this.#sessions, session);
    session.lastActiveAt = entry.time;
    session.calls += Number(entry.type === "intent");
    session.refusals += countRefusals(entry);
    if (entry.type !== "session") return;
    if (entry.event === "revoked" || entry.event === "reopened") session.revoked = entry.event === "revoked";
    session.isComplete ||= entry.event === "started";
    // Any writer of the audit directory can add an unattested record, so one never replaces a known caller.
    if ("caller" in entry && !entry.unattested) session.caller = entry.caller;
  }

  #updatePrompt(id: string, session: string, entry: AuditEntry): void {
    if (entry.type === "request" || entry.type === "decision") {
      const { time, name, detail } = entry;
      const subject = { id, session, time, name, detail: detail?.slice(0, MAX_DETAIL_LENGTH) };
      if (entry.type === "request") this.#storeLast(this.#prompts, { ...subject, outcome: "interrupted" });
      else this.#storeLast(this.#prompts, { ...subject, outcome: entry.outcome, cause: formatCause(entry) });
      return;
    }
    const prompt = this.#prompts.get(entry.type === "intent" ? getFleetRequestId(id) : id);
    if (prompt) prompt.callState = entry.type === "intent" ? "running" : formatEntry(entry).label;
  }

  #storeLast<T extends { id: string }>(map: Map<string, T>, value: T): void {
    map.delete(value.id);
    map.set(value.id, value);
    if (map.size > this.#capacity) map.delete(map.keys().next().value as string);
  }
}

function createSession(id: string): PastSession {
  return { id, lastActiveAt: 0, calls: 0, refusals: 0, revoked: false, isComplete: false };
}

function formatCause({ approver, cancellation }: Extract<AuditEntry, { type: "decision" }>): string | undefined {
  return cancellation ? `By ${cancellation.by}: ${cancellation.reason}` : approver && `By ${approver}`;
}
