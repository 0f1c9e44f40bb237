import type { BaseConnection } from "../../channel-api/types.ts";
import type { ParamValue } from "../../protocol/action.ts";

/** Exactly one of `mailbox` and `via` is set. */
export interface HostConnection extends BaseConnection {
  channel: "host";
  hostName: string;
  reportKey: string;
  mailbox?: string;
  /** Whether the daemon polls `mailbox` for other operators' orders that need a second signature. */
  cosign?: boolean;
}

export interface HostAction {
  channel: "host";
  /** For a fleet, the member: `name/edge-07`. */
  connection: string;
  /** A name on the host's allow-list, or `facts`. */
  order: string;
  params: Record<string, ParamValue>;
}

export interface OrderTemplate {
  order: string;
}

declare module "../../channel-api/types.ts" {
  interface ConnectionTypes {
    host: HostConnection;
  }
  interface ScopeDescriptionTypes {
    host: { target: string };
  }
  interface ActionTemplateTypes {
    host: OrderTemplate;
  }
}

declare module "../../protocol/action.ts" {
  interface ActionTypes {
    host: HostAction;
  }
}
