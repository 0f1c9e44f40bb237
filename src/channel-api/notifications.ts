import type * as z from "zod";
import type { BuildContext, Channel } from "./channel.ts";
import type { ExecutorEnvironment, ScopedSecrets } from "./executor.ts";
import type { SecretBinding } from "./types.ts";

/** A channel that also delivers the catalog's `notifications`. Exactly one channel does. */
export type NotificationChannel = Channel & { readonly notificationKind: NotificationKind };

/** One built entry of `notifications`. It is not a connection, so no call can name it. */
export interface NotificationTarget {
  /** The payload format, such as `slack`. */
  type: string;
  /** Where notifications go, for diffs. */
  destination: string;
  /** The other settings, for diffs. */
  settings: object;
  bindings: SecretBinding[];
}

/** Contains nothing from a request. */
export interface NotificationMessage {
  text: string;
  /** The address of the remote approval page, if a phone is enrolled. */
  link: string | undefined;
}

export interface NotificationContext {
  environment: ExecutorEnvironment;
  secrets: ScopedSecrets;
  signal: AbortSignal;
}

export interface DeliveryFailure {
  /** An agent can read it in `sp status`, so it names no address and no secret. */
  reason: string;
  isTransient: boolean;
}

export interface NotificationKind<Target = NotificationTarget, Input = unknown> {
  readonly schema: z.ZodType<Input>;
  listReferencedFiles(input: Input): string[];
  /** Does not throw: it reports validation errors to `context.location`. */
  buildTarget(input: Input, context: Omit<BuildContext, "identity">): Target | undefined;
  /** Makes one delivery attempt. Resolves with undefined if `target` accepted `message`. */
  sendMessage(
    target: Target,
    message: NotificationMessage,
    context: NotificationContext,
  ): Promise<DeliveryFailure | undefined>;
}
