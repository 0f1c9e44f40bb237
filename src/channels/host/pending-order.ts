import type { ExecutionContext, HostKeys } from "../../channel-api/executor.ts";
import { hashBytes } from "../../crypto/digest.ts";
import { SealpostError } from "../../errors/errors.ts";
import type { Order } from "../../host-protocol/order.ts";
import type { OrderResult } from "../../host-protocol/report.ts";
import type { SignedMessage } from "../../host-protocol/signed.ts";
import { encodeJsonLine } from "../../system/json.ts";
import { openReport } from "./reports.ts";
import type { HostStateStore } from "./state-store.ts";
import type { HostConnection } from "./types.ts";

/** A signed order that awaits its host's report. */
export interface PendingOrder extends Pick<ExecutionContext, "setNeedsSecondSignature"> {
  host: HostConnection;
  keys: HostKeys;
  order: Order;
  signed: SignedMessage;
  signal: AbortSignal;
}

/** Returns undefined unless `encryptedReport` is the host's signed report on `pendingOrder`. */
export async function readOrderResult(
  encryptedReport: Buffer,
  pendingOrder: PendingOrder,
  stateStore: HostStateStore,
): Promise<OrderResult | undefined> {
  const report = await openReport(encryptedReport, pendingOrder.keys, pendingOrder.host);
  if (report?.order?.digest !== hashBytes(pendingOrder.signed.message)) return undefined;
  stateStore.recordReceived(pendingOrder.host, report, encryptedReport, "answer");
  if (report.order.answer.outcome !== "facts") return report.order.answer;
  const stdout = encodeJsonLine(report.facts).toString("base64");
  return { outcome: "ran", exitCode: 0, timedOut: false, truncated: false, stdout, stderr: "" };
}

export function createOutcomeUnknownError(message: string): SealpostError {
  const hint = "It may have run, so do not simply retry. Ask the operator to look at `sp host list`.";
  return new SealpostError("outcome_unknown", message, hint);
}

export function createExpiredUnsentError(): SealpostError {
  return new SealpostError("expired", "The approval expired before the order was sent.", "Nothing ran. Ask again.");
}
