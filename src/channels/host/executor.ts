import { createPrivateKey } from "node:crypto";
import type {
  CheckResult,
  Completion,
  ExecutionContext,
  Executor,
  ExecutorEnvironment,
  ExecutorOutput,
} from "../../channel-api/executor.ts";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { ORDER_MAX_BYTES, ORDER_MAX_LIFE_MS, ORDER_NAMESPACE, type Order } from "../../host-protocol/order.ts";
import type { OrderResult } from "../../host-protocol/report.ts";
import { signJson } from "../../host-protocol/signed.ts";
import type { Authorized } from "../../protocol/action.ts";
import { escapeInvisible } from "../../system/text.ts";
import { SshPool } from "../ssh/pool.ts";
import { MailboxPoller } from "./mailbox-poller.ts";
import {
  createExpiredUnsentError,
  createOutcomeUnknownError,
  type PendingOrder,
  readOrderResult,
} from "./pending-order.ts";
import { type SshRoute, sendOverSsh } from "./ssh-transport.ts";
import { HostStateStore } from "./state-store.ts";
import type { HostAction, HostConnection } from "./types.ts";

/** Sends each action to its host as a signed order, and writes the output from the host's report. */
export function createExecutor(environment: ExecutorEnvironment): Executor<HostAction> {
  const stateStore = new HostStateStore(environment.home.hosts);
  const pool = environment.getService(SshPool);
  /** By mailbox URL. A poller references a key only while an order is pending, so it needs no reset. */
  const pollers = new Map<string, MailboxPoller>();

  function sendOrder(pendingOrder: PendingOrder, { catalog, secrets }: ExecutionContext): Promise<OrderResult> {
    const { mailbox, via = "" } = pendingOrder.host;
    if (!mailbox) return sendDirect({ pool, catalog, secrets, via }, pendingOrder, stateStore);
    const poller = pollers.getOrInsertComputed(mailbox, () => new MailboxPoller(mailbox, stateStore));
    return poller.deliverOrder(pendingOrder);
  }

  return {
    // A report is small and arrives whole, so the output needs no flow control.
    async executeAction(authorized, context): Promise<Completion> {
      return writeResult(await sendOrder(prepareOrder(authorized, context), context), context.output);
    },
    checkCredential: async (): Promise<CheckResult> => ({
      verdict: "unknown",
      message: "a host connection has no credential of its own",
    }),
    [Symbol.asyncDispose]: async (): Promise<void> => pollers.clear(),
  };
}

function prepareOrder(
  authorized: Authorized<HostAction>,
  { catalog, secrets, signal, setNeedsSecondSignature }: ExecutionContext,
): PendingOrder {
  const host = catalog.connections.get(authorized.action.connection);
  if (host?.channel !== "host") {
    throw createInvalidRequestError("The action's connection is not a host connection.", "Do not retry.");
  }
  if (Date.now() >= authorized.expiresAt) throw createExpiredUnsentError();
  const keys = secrets.getHostKeys();
  const order = buildOrder(authorized, host);
  const signed = signJson(createPrivateKey(keys.signing.reveal()), ORDER_NAMESPACE, order);
  if (signed.message.length > ORDER_MAX_BYTES) {
    const message = `An order is limited to ${ORDER_MAX_BYTES} bytes.`;
    throw new SealpostError("too_large", message, "Shorten the reason, effect and rollback, and ask again.");
  }
  return { host, keys, order, signed, signal, setNeedsSecondSignature };
}

function buildOrder(
  { action, requestId, approver, elevation, expiresAt }: Authorized<HostAction>,
  host: HostConnection,
): Order {
  const now = Date.now();
  return {
    version: 1,
    host: host.hostName,
    reportKey: host.reportKey,
    id: requestId,
    operation: action.order,
    params: action.params,
    approver,
    elevation: elevation && { ...elevation, reference: elevation.reference },
    issuedAt: new Date(now).toISOString(),
    expiresAt: new Date(Math.min(expiresAt, now + ORDER_MAX_LIFE_MS)).toISOString(),
  };
}

async function sendDirect(
  route: SshRoute,
  pendingOrder: PendingOrder,
  stateStore: HostStateStore,
): Promise<OrderResult> {
  stateStore.recordSent(pendingOrder.host, pendingOrder.order);
  const { stdout, errorText } = await sendOverSsh(route, pendingOrder.signed, pendingOrder.signal).catch(
    (error: SealpostError) => {
      if (error.code !== "outcome_unknown" && error.code !== "timeout")
        stateStore.recordWithdrawn(pendingOrder.host, pendingOrder.order.id);
      throw error;
    },
  );
  const result = await readOrderResult(stdout, pendingOrder, stateStore);
  if (result) return result;
  throw createOutcomeUnknownError(
    `${pendingOrder.order.host} returned no report signed by its pinned key. ${errorText}`.trim(),
  );
}

function writeResult(result: OrderResult, output: ExecutorOutput): Completion {
  if (result.outcome === "refused") {
    const sanitizeText = (text: string): string => escapeInvisible(text.slice(0, 1000));
    throw new SealpostError(
      result.code,
      `The host refused the order: ${sanitizeText(result.message)}`,
      sanitizeText(result.hint),
    );
  }
  if (result.outcome !== "ran")
    throw createOutcomeUnknownError("The host started the order, and was stopped before it ended.");
  if (result.stdout) output.write("out", Buffer.from(result.stdout, "base64"));
  if (result.stderr) output.write("err", Buffer.from(result.stderr, "base64"));
  if (!result.timedOut) return { exitCode: result.exitCode, truncated: result.truncated || undefined };
  const message = "The operation exceeded the timeout in the host's allow-list, and was stopped.";
  throw new SealpostError("timeout", message, "Check what it did before you run it again.");
}
