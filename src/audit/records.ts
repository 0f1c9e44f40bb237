import type { ErrorCode } from "../errors/errors.ts";
import type { Caller } from "../platform/caller-types.ts";
import type { Elevation } from "../protocol/action.ts";
import type { FleetHosts } from "../protocol/call.ts";
import type { WindowChoice } from "../protocol/windows.ts";

/** Describes a request's action. It never contains a body, an auth header or a key fingerprint. */
export interface Subject {
  /** The connection or operation; for a grant, its names joined by commas. */
  name: string;
  /** The connection of an operation. */
  connection?: string;
  channel?: string;
  target?: string;
  /** The channel's one-line summary of the action. */
  detail?: string;
  /** The hosts of a fleet call, in the order of execution. */
  hosts?: string[];
  batchSize?: number;
  /** The action's digest. */
  digest?: string;
  elevation?: Elevation;
  /** The names that the same approval grants, in addition to the action. */
  granted?: string;
}

/** The `detail` of a call that has no plan is truncated to this length. */
export const MAX_REFUSED_DETAIL_LENGTH = 1000;

interface RequestFields extends Subject {
  session: string;
  request: string;
  /** The approval window that admitted the action, and the id of the request whose approval opened it. */
  window?: string;
  approval?: string;
}

/** Who ended a request early, and with which action. */
export interface Cancellation {
  /** `agent`, `sealpost`, or a client of the operator socket with its means of authentication. */
  by: string;
  reason: "cancel" | "disconnect" | "revoke" | "lock" | "stop" | "apply" | "session_end" | "timeout" | "window_end";
}

/** The possible effect of a failed action on its target. */
export type Effect = "not_sent" | "read_only" | "unknown";

interface Termination {
  cancellation?: Cancellation;
  /** The masked cause of an `internal_error`. */
  cause?: string;
}

export type AuditRecord =
  /** `identified` follows `started` once the executable's digest and origin are known. */
  | { type: "session"; event: "started" | "identified"; session: string; caller: Caller }
  | { type: "session"; event: "ended" | "revoked" | "reopened"; session: string; cause?: string; by?: string }
  /** `describe` tested values against the vault, `newValueCount` of them for the first time in this session. */
  | {
      type: "session";
      event: "environment_checked";
      session: string;
      valueCount: number;
      newValueCount: number;
      secretVariables: string[];
    }
  /** `approval` is the id of the request whose approval opened `window`. */
  | {
      type: "session";
      event: "window_opened" | "window_closed";
      session: string;
      window: string;
      approval: string;
      admits: string;
      expiresAt?: number;
      commandPid?: number;
      useCount?: number;
      cause?: string;
      by?: string;
    }
  | (RequestFields & { type: "request"; kind: "grant" | "action" | "elevation"; expiresAt: number })
  | (RequestFields &
      Termination & {
        type: "decision";
        kind: "grant" | "action" | "elevation";
        outcome: "approved" | "denied" | "expired" | "cancelled";
        approver?: string;
        note?: string;
        expiresAt: number;
        /** A passkey's assertion. */
        proof?: unknown;
        /** The window that the approver chose. `proof` covers it, together with `promptDigest`. */
        windowChoice?: WindowChoice & { promptDigest: string };
      })
  | (RequestFields & { type: "intent" })
  | (RequestFields &
      Termination & {
        type: "result";
        effect?: Effect;
        outcome: "done" | "failed" | "refused";
        code?: ErrorCode;
        status?: number;
        exitCode?: number;
        /** Size and SHA-256 of the redacted output. */
        size: number;
        outputDigest: string;
        redacted: number;
        ms: number;
        /** Set on the record that ends a fleet call. Only its hosts have `intent` records. */
        hostResults?: FleetHosts;
        note?: string;
      })
  /** With `repeats`, the record represents that many refusals, so that a flood cannot fill the log. */
  | (Partial<RequestFields> &
      Termination & { type: "refusal"; outcome: "refused"; code: ErrorCode; repeats?: number; inCatalog?: true })
  /** An operator event, such as `unlock`, `lock`, `stop`, `apply` or `secret_set`. `proof` is a passkey's assertion. */
  | { type: "operator"; event: string; name?: string; detail?: string; generation?: number; proof?: unknown };

/** A record as returned by a reader. `time` is in milliseconds since the epoch. */
export type AuditEntry = AuditRecord & { seq: number; time: number; unattested?: true };
