import type * as z from "zod";
import type { Approver } from "../approval/authenticator.ts";
import type { Catalog } from "../catalog/types.ts";
import type { ExecutorEnvironment, HostKeys, ScopedSecrets } from "../channel-api/executor.ts";
import type { Connection } from "../channel-api/types.ts";
import type { ApprovalPrompt } from "../protocol/views.ts";
import type { Home } from "../system/home.ts";

/** All that a channel's operator method can access in the daemon. Vault access throws `locked` after a lock. */
export interface ChannelServices {
  home: Home;
  environment: ExecutorEnvironment;
  getCatalog(): Catalog;
  /** Returns a signal that aborts when the vault is locked. */
  getLockSignal(): AbortSignal;
  /** Stores `BuildContext.pin` for connection `name`, which voids its grants. The audit record has `digest`. */
  savePin(name: string, pin: object, digest: string): Promise<void>;
  getHostKeys(): HostKeys;
  /** Returns the secrets of `connection`, which is an entry of `catalog`. */
  createScopedSecrets(catalog: Catalog, connection: Connection): ScopedSecrets;
  /** Masks `detail`, and resolves when the audit record is on disk. */
  commitRecord(record: { event: string; name?: string; detail: string; proof?: unknown }): Promise<unknown>;
}

/** A row of the daemon's operator method table that a channel defines. It always requires the passphrase. */
export interface ChannelMethod<Params, Result> {
  schema: z.ZodType<Params>;
  role: "operator";
  handler(params: Params, context: { services: ChannelServices }): Result;
}

/** Returns `method` unchanged, with the parameter type of its `handler` inferred from its `schema`. */
export function defineChannelMethod<Params, Result>(
  method: ChannelMethod<Params, Result>,
): ChannelMethod<Params, Result> {
  return method;
}

export interface PromptDecision {
  outcome: "approved" | "denied";
  /** For an approval, `provenDigest` must be the prompt's digest. */
  approver: Approver;
  note?: string;
}

export interface PromptEvents {
  /** The result of `listPrompts` has changed. */
  onChange(): void;
  /** There is a request that the operator has not been told of. */
  onPrompt(): void;
}

/** Approval prompts that come from another operator, and belong to no session of this daemon. */
export interface PromptSource {
  /** `catalog` is undefined while the vault is locked. Returns at once if it is unchanged. */
  setCatalog(catalog: Catalog | undefined): void;
  /** Fetches the requests now. Resolves when they have arrived, or after a short timeout. */
  refreshPrompts(): Promise<void>;
  listPrompts(): ApprovalPrompt[];
  /** Records `decision` on prompt `id` durably, then sends it. */
  decidePrompt(id: string, decision: PromptDecision): Promise<void>;
}
