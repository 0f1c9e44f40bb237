import type { ChannelCall } from "../protocol/call.ts";

/** A call as the audit log records it. Without `target` it had no plan, and `detail` is from `summarizeCall`. */
export interface RecordedCall {
  target?: string;
  detail: string;
}

/** The narrowest rule that admits a refused call. */
export interface SuggestedRule {
  /** The refused call, rebuilt from its summary. The proposer plans it with and without the rule. */
  call: ChannelCall;
  /** The keys from the catalog entry to the mapping that holds the rules. Index 0 also selects a lone mapping. */
  path: (string | number)[];
  /** `allow`, or the `filters` of SSH, only if the rule is known to admit reads alone. */
  list: "allow" | "ask" | "filters";
  rule: string;
  /** The rules that `list` has now, including inherited ones. */
  currentRules: string[];
  /** Returns whether `rule` matches `recorded` as loosely as an `ask` rule does. May throw a `SealpostError`. */
  matchesCall(recorded: RecordedCall): boolean;
}

const ID_PATTERNS = [
  /^\d+$/,
  /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i,
  // A hash, or an abbreviated one.
  /^(?=.*\d)[\da-f]{12,}$/i,
  // A ULID.
  /^[0-7][\dA-HJKMNP-TV-Z]{25}$/,
  // A type prefix and a random part, such as cus_9s6XKzkNRiz8i3.
  /^[a-z]{2,8}_(?=.*[A-Z])(?=.*\d[A-Za-z].*\d|.*\d[A-Z])[A-Za-z\d]{14,}$/,
];

/**
 * Returns whether `items[index]` may become `*`: it looks like an id, and follows a literal that names its kind. The
 * first item never does, nor does a run of ids such as a date, so that an agent cannot obtain a rule of wildcards.
 */
export function isWildcardCandidate(items: string[], index: number): boolean {
  const isId = (item = ""): boolean => ID_PATTERNS.some((pattern) => pattern.test(item));
  const previous = items[index - 1];
  return Boolean(previous) && isId(items[index]) && !isId(previous) && !isId(items[index + 1]);
}
