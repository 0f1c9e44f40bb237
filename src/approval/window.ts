import type { WindowScope } from "../channel-api/approval.ts";
import { hashValue } from "../crypto/digest.ts";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { WindowChoice } from "../protocol/windows.ts";
import { formatSeconds } from "../system/duration.ts";

/** Returns the digest that a proof must cover to approve the prompt `promptDigest` and open `window`. */
export function getApprovalDigest(promptDigest: string, window: WindowChoice | undefined): string {
  return window ? hashValue(["approval window", promptDigest, window.duration, window.scope ?? null]) : promptDigest;
}

/** Returns the one of `scopes` that `choice` selects. Throws `invalid_request` if the prompt does not offer `choice`. */
export function selectWindowScope<Scope extends { id: string }>(
  scopes: Scope[],
  maxDurationS: number,
  choice: WindowChoice,
): Scope {
  const [defaultScope] = scopes;
  if (!defaultScope) {
    throw createInvalidRequestError(
      "This request cannot open an approval window. A grant, an elevation, a call that its rule does not describe " +
        "fully, and a name with maxApprovalWindow: none never do.",
      "Approve it once.",
    );
  }
  if (choice.duration !== "command" && choice.duration > maxDurationS) {
    throw createInvalidRequestError(
      `The window of ${formatSeconds(choice.duration)} exceeds maxApprovalWindow, which is ${formatSeconds(maxDurationS)}.`,
      "Choose a shorter window, or raise maxApprovalWindow in the catalog.",
    );
  }
  const scope = choice.scope === undefined ? defaultScope : scopes.find(({ id }) => id === choice.scope);
  if (scope) return scope;
  throw createInvalidRequestError(
    "This request offers no window with that scope.",
    `Choose one of: ${scopes.map(({ id }) => id).join(", ")}.`,
  );
}

/** Returns whether a window with `openScope` admits an action that has `actionScope`. */
export function includesScope(openScope: WindowScope, actionScope: WindowScope): boolean {
  if (openScope.id !== actionScope.id || openScope.key !== actionScope.key) return false;
  return Object.entries(openScope.limits ?? {}).every(
    ([name, limit]) => ((actionScope.usage ?? actionScope.limits)?.[name] ?? Number.POSITIVE_INFINITY) <= limit,
  );
}
