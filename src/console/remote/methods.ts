import type { MethodName } from "../../daemon/operator/methods.ts";

// The remote listener's method table, from the page's name for a method to the daemon's. The listener has no operator
// key: the daemon validates the parameters, and verifies every code, assertion and token.

/** The WebAuthn ceremonies that precede a login. */
export const CEREMONY_METHODS = {
  beginEnrolment: "beginPhoneEnrolment",
  finishEnrolment: "finishPhoneEnrolment",
  beginLogin: "beginPhoneLogin",
  finishLogin: "finishPhoneLogin",
} as const satisfies Record<string, MethodName>;

/** The methods that require a login. */
export const LOGIN_METHODS = {
  prompts: "getPhoneOverview",
  readBodyPage: "readPhoneBodyPage",
  beginApproval: "beginPhoneApproval",
  finishApproval: "finishPhoneApproval",
  deny: "denyFromPhone",
  revoke: "revokeFromPhone",
  lock: "lockFromPhone",
} as const satisfies Record<string, MethodName>;

export type RemoteMethods = typeof CEREMONY_METHODS & typeof LOGIN_METHODS;
export type ForwardedMethod = RemoteMethods[keyof RemoteMethods];
