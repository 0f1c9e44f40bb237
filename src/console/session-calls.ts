import type { CallEntry } from "../audit/calls.ts";
import type { OrderReport } from "../channels/host/order-report.ts";
import { CHANNELS } from "../channels/registry.ts";
import { SealpostError } from "../errors/errors.ts";
import type { DaemonLink } from "./daemon-link.ts";
import type { LogView } from "./log.ts";

/** Each report costs a mailbox checkout. */
const MAX_ORDER_COUNT = 20;

export interface SessionCall {
  id: string;
  time: number;
  name: string;
  detail?: string;
  /** Whether it is an order, which its host runs even if the call is cancelled. */
  isOrder: boolean;
}

/** An order whose call ended before its report arrived. */
export interface UnresolvedOrder extends SessionCall {
  report?: OrderReport;
  /** Why the mailbox could not be read. */
  error?: string;
}

/** Returns every running call of `session`, oldest first, so that a new call moves no other. */
export async function listRunningCalls(log: LogView, session: string, signal: AbortSignal): Promise<SessionCall[]> {
  const entries = await Array.fromAsync(log.search({ session, outcome: "running" }, signal));
  return entries.flatMap(toSessionCall).reverse();
}

/** Returns the latest unresolved orders of `session`, each with the report that its mailbox has now. */
export async function fetchUnresolvedOrders(
  { log, link }: { log: LogView; link: DaemonLink },
  session: string,
  signal: AbortSignal,
): Promise<UnresolvedOrder[]> {
  const orders: UnresolvedOrder[] = [];
  const errorsByConnection = new Map<string, string>();
  for await (const entry of log.search({ session, outcome: "outcome_unknown" }, signal)) {
    const [order]: UnresolvedOrder[] = toSessionCall(entry);
    if (!order?.isOrder) continue;
    const name = ("connection" in entry && entry.connection) || order.name;
    try {
      if (!errorsByConnection.has(name))
        order.report = await link.client.call("readOrderReport", { name, id: order.id });
    } catch (error) {
      if (!(error instanceof SealpostError)) throw error;
      errorsByConnection.set(name, error.message);
    }
    if (orders.push({ ...order, error: errorsByConnection.get(name) }) === MAX_ORDER_COUNT) break;
  }
  return orders;
}

function toSessionCall(entry: CallEntry): SessionCall[] {
  if (entry.type !== "intent" && entry.type !== "result") return [];
  if (entry.type === "result" && entry.hostResults) return [];
  const isOrder = CHANNELS.some(({ name, waitsFor }) => name === entry.channel && waitsFor === "host");
  return [{ id: entry.request, time: entry.time, name: entry.name, detail: entry.detail, isOrder }];
}
