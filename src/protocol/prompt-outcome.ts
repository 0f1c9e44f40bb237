/** How an approval prompt ended. `interrupted`: its daemon stopped before it could record a decision. */
export type PromptOutcome = "approved" | "denied" | "expired" | "cancelled" | "interrupted";

export interface EndedPrompt {
  /** The request's id. */
  id: string;
  session: string;
  time: number;
  name: string;
  detail?: string;
  outcome: PromptOutcome;
  /** Who decided, or why the prompt was cancelled. */
  cause?: string;
  /** For an approved prompt, the state of its call once that has started or been refused, such as `done 200`. */
  callState?: string;
}

export const OUTCOME_TEXTS: Record<PromptOutcome, string> = {
  approved: "Approved.",
  denied: "Denied. Nothing ran.",
  expired: "Expired before a decision. Nothing ran.",
  cancelled: "Cancelled before a decision. Nothing ran.",
  interrupted: "The daemon stopped before a decision. Nothing ran.",
};
