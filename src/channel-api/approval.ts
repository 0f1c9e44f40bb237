// How approval windows and denials apply to a channel's actions. The gate consults these only for an action that needs approval.

/**
 * The gate itself limits every window to one session, name, connection (so one host of a fleet), target and rule, and
 * never opens one for an elevation. A channel adds only what is particular to it.
 */
export interface WindowPolicy {
  /**
   * The windows that the operator may open when approving the action, the default first. The action can use an open
   * window only if one of these fits it. Empty if the action must always be approved alone.
   */
  scopes: WindowScope[];
  /** Set if approving the action admits input that its prompt cannot show. The approval is then itself a window. */
  unseenInput?: StreamInput | FollowUpInput;
  /** Set if the action may be a later call of a logical action. It needs no prompt if `FollowUpInput` gave one of `keys`. */
  followUp?: { keys: string[]; closesWindow: boolean };
}

export interface WindowScope {
  /** What `sp approve --scope` calls it, such as `migration`. */
  id: string;
  /** What the window keeps of the approved action, such as its statement kind. A later action must have an equal value. */
  key?: string;
  /** Numbers of the approved action, such as a row limit, which a later action must not exceed. */
  limits?: Record<string, number>;
  /** What the action needs of an open window, if that is less than the `limits` of a window that it opens. */
  usage?: Record<string, number>;
  /** States `key` and `limits` for the operator, such as "UPDATE statements of at most 10 rows". */
  description?: string;
}

/** The action itself keeps receiving input, as a WebSocket does. The gate stops it when its window ends. */
export interface StreamInput {
  kind: "stream";
  /** Completes "This approval also admits …". */
  description: string;
}

/** Further calls complete the action, as the parts of a multipart upload do. */
export interface FollowUpInput {
  kind: "follow-up";
  /** Completes "This approval also admits …". */
  description: string;
  /** The `followUp` keys that the window admits from the start. */
  keys: string[];
  /** Returns further keys, given the start of a successful response. Called again as more of it arrives. */
  readKeys?(responseStart: string): string[];
}

/** The policy of an action whose rule says all that a window must keep. */
export const RULE_WINDOW_POLICY: WindowPolicy = { scopes: [{ id: "rule" }] };
export const NO_WINDOW_POLICY: WindowPolicy = { scopes: [] };

/** What a denial of an action blocks on its connection, whatever the body or wording of a later call. */
export interface DenialTarget {
  /** For the operator, such as `POST /orders`. */
  label: string;
  /** One for each way in which a server may read the action. A later action is blocked if it shares a key. */
  keys: string[];
}
