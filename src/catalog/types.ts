import type { Channel } from "../channel-api/channel.ts";
import type { NotificationTarget } from "../channel-api/notifications.ts";
import type {
  AdmittedAction,
  ApprovalMode,
  Connection,
  ConnectionSet,
  Operation,
  Scope,
} from "../channel-api/types.ts";
import type { ParamValue } from "../protocol/action.ts";
import type { ResponsePolicy } from "../redact/policy.ts";
import type { CatalogSource, Layer, LayerSource } from "../vault/contents.ts";

export type { ApprovalMode, CatalogSource, Connection, Layer, LayerSource, Operation, Scope };

export interface Catalog extends ConnectionSet {
  /** The channels with which it was parsed. */
  channels: readonly Channel[];
  /** The full names of each fleet's members. */
  fleets: Map<string, string[]>;
  operations: Map<string, Operation>;
  profiles: Map<string, string[]>;
  callers: Map<string, { uid: number; with: string[] }>;
  /** The names that an agent may see before any grant. They are not part of any definition's digest. */
  listedNames: Set<string>;
  notifications: NotificationTarget[];
  /** By the name of a connection or a fleet, the layer that defines it. It is not part of any definition's digest. */
  connectionLayers: Map<string, string>;
  /** By a secret's name, its reference in an external store. */
  secretSources: Map<string, string>;
}

/** The result of planning a call that is within scope. */
export interface Plan extends AdmittedAction {
  /** The name that must be granted: the operation, or else the connection. */
  name: string;
  /** The channel of `action`. */
  channel: Channel;
  /** An operation's summary, with its parameters filled in. */
  summary?: string;
  params?: Record<string, ParamValue>;
  response?: ResponsePolicy;
  /** Set for a fleet call. `action` is then that of its first host that needs approval, and only `members` run. */
  fleet?: FleetPlan;
}

export interface FleetPlan {
  /** The fleet's name. */
  name: string;
  /** In the order of execution. */
  members: FleetMember[];
  /** If set, the hosts run in batches of this size, until one fails. */
  batchSize: number | undefined;
}

export interface FleetMember {
  /** Without the fleet's name. */
  hostName: string;
  plan: Plan;
}
