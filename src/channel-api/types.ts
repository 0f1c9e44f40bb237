// The data that the catalog and the channels exchange.
import type { ParamSpec } from "../host-protocol/params.ts";
import type { Action } from "../protocol/action.ts";
import type { ResponsePolicy } from "../redact/policy.ts";

/** Maps each channel's name to its connection type. A channel adds its entry in its own `types.ts`. */
// biome-ignore lint/suspicious/noEmptyInterface: extended by declaration merging
export interface ConnectionTypes {}

/** Maps each channel's name to the type of `Operation.does`. A channel adds its entry in its own `types.ts`. */
// biome-ignore lint/suspicious/noEmptyInterface: extended by declaration merging
export interface ActionTemplateTypes {}

/** Maps each channel's name to the type of `ScopeView.description`. A channel adds its entry in its own `types.ts`. */
// biome-ignore lint/suspicious/noEmptyInterface: extended by declaration merging
export interface ScopeDescriptionTypes {}

export type Connection = ConnectionTypes[keyof ConnectionTypes];
export type ActionTemplate = ActionTemplateTypes[keyof ActionTemplateTypes];

/** In seconds. An absent limit is inherited from the connection, or is the default. */
export interface ApprovalLimits {
  /** 0 forbids approval windows. */
  maxApprovalWindowS?: number;
  approvalTimeoutS?: number;
}

/** The fields that the catalog sets on every connection. */
export interface ConnectionIdentity extends ApprovalLimits {
  /** For a member of a fleet, `fleet/member`. */
  name: string;
  purpose: string;
  /** The hash of every other field, and of the jump hosts. A grant is valid only while it stays the same. */
  digest: string;
}

export interface BaseConnection extends ConnectionIdentity {
  channel: string;
  /** The name of the jump host, a connection whose channel has `jumpHostKind`. */
  via?: string;
  /** The connections that this connection's local server process may use, and that no agent may. */
  delegates?: string[];
}

/** The part of the catalog that an executor sees. */
export interface ConnectionSet {
  /** A fleet appears as its members. */
  connections: Map<string, Connection>;
}

/** Rules in canonical text form. `deny` takes precedence over `ask`, and `ask` over `allow`. */
export interface Scope {
  allow: string[];
  ask: string[];
  /** Absent if empty, so that it does not affect the digest of a definition without it. */
  deny?: string[];
}

/** The parameter that selects the member in an operation on a fleet. */
export const FLEET_MEMBER_PARAM = "host";
/** The optional parameter that makes an operation on a fleet run in batches. */
export const BATCH_SIZE_PARAM = "batch_size";

export type ApprovalMode = "session" | "ask" | "elevation";
export type ParamSpecs = Record<string, ParamSpec>;

export interface Operation<Template = ActionTemplate> extends ApprovalLimits {
  name: string;
  summary: string;
  /** The name of a connection or a fleet. */
  connection: string;
  /** On a fleet, these include `host`. */
  params: ParamSpecs;
  approval: ApprovalMode;
  response?: ResponsePolicy;
  /** The action, with `{name}` placeholders for `params`. The key is an input of `digest`. */
  does: Template;
  /** Set if `connection` is a fleet. */
  isFleet?: true;
  /** Also covers the definition of `connection`. */
  digest: string;
}

/** One use of a secret by a connection. */
export interface SecretBinding {
  name: string;
  /**
   * Identifies everything that decides who receives the value, such as origin, CA and proxy. The redirect guard refuses
   * a catalog that gives a stored secret a new `destination` or `role`. Vaults store both, so their text must be stable.
   * `null` marks a private key that only signs locally: no catalog may give that secret a destination.
   */
  destination: string | null;
  /** The field that carries the value, such as `header authorization`. */
  role: string;
  /** Whether the executor may replace the value, as it does with a refresh token. */
  writable: boolean;
}

export interface PlannedAction<A = Action> {
  action: A;
  /** For prompts and the audit log: an origin, `user@host:port`, or a host's name. */
  target: string;
  /** For prompts and the audit log: the method and path, the command, or the order with its parameters. */
  detail: string;
}

/** A call that a rule admits. */
export interface AdmittedAction<A = Action> extends PlannedAction<A> {
  approval: ApprovalMode;
  /** The rule or operation that admitted the call. An approval window opens it, and the third denial blocks it. */
  rule: string;
  /** The other `ask` rules that match the call. A window admits only calls that match exactly the same rules. */
  overlappingRules?: string[];
  /** The origin of a call that is sent with no credential. A sandbox needs `--pass` for it. */
  anonymousOrigin?: string;
}

/** Sentences for the operator. A change that may both widen and narrow access belongs in `widens`. */
export interface CatalogDiff {
  widens: string[];
  narrows: string[];
  removes: string[];
  notes: string[];
}
