import type { NotificationTarget } from "../../../channel-api/notifications.ts";
import type { Endpoint } from "../types.ts";

export interface HttpNotificationTarget extends NotificationTarget {
  type: "ntfy" | "slack" | "webhook";
  /** Exactly one of `url` and `urlSecret` is set. */
  url: string | undefined;
  urlSecret: string | undefined;
  insecure: boolean;
  endpoint: Endpoint;
}
