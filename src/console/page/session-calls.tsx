import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { SessionCall, UnresolvedOrder } from "../session-calls.ts";
import { callMethod } from "./api.ts";
import { ArmedButton } from "./armed-button.tsx";
import { Alert, Heading, Text } from "./components.tsx";
import { formatTime } from "./format.ts";
import { useLoad, useNow, useTask } from "./hooks.ts";

const REPORT_POLL_INTERVAL_MS = 5000;

interface Props {
  session: string;
  version: string;
}

export function RunningCalls({ session, version }: Props): JSX.Element | null {
  const { value: calls = [] } = useLoad(
    (signal) => callMethod("runningCalls", { id: session }, signal),
    session,
    version,
  );
  if (calls.length === 0) return null;
  return (
    <>
      <Heading title="Running now" />
      <ul class="panel list" aria-label="Running calls">
        {calls.map((call) => (
          <RunningCall key={call.id} call={call} />
        ))}
      </ul>
    </>
  );
}

function RunningCall({ call }: { call: SessionCall }): JSX.Element {
  const task = useTask();
  const cancel = (): void => task.run(() => callMethod("revoke", { id: call.id }));
  return (
    <li class="item">
      <CallText call={call}>
        {call.isOrder && (
          <p class="notice warn">
            A posted order will still run. Cancelling only ends the agent's wait for its report.
          </p>
        )}
        <Alert failure={task.failure} />
      </CallText>
      <ArmedButton class="" busy={task.busy} onPress={cancel}>
        Cancel call
      </ArmedButton>
    </li>
  );
}

/** Lists the orders whose call ended first, and polls their mailboxes until each has a report. */
export function UnresolvedOrders({ session, version }: Props): JSX.Element | null {
  const [isPolling, setIsPolling] = useState(false);
  const now = useNow();
  const loadOrders = async (signal: AbortSignal): Promise<UnresolvedOrder[]> => {
    const loadedOrders = await callMethod("unresolvedOrders", { id: session }, signal);
    setIsPolling(loadedOrders.some(({ report }) => !report));
    return loadedOrders;
  };
  const pollIndex = isPolling ? Math.floor(now / REPORT_POLL_INTERVAL_MS) : 0;
  const { value: orders = [] } = useLoad(loadOrders, session, `${version} ${pollIndex}`);
  if (orders.length === 0) return null;
  return (
    <>
      <Heading title="Orders that outlived their call" />
      <ul class="panel list" aria-label="Orders">
        {orders.map((order) => (
          <li key={order.id} class="item">
            <CallText call={order}>
              <p class={`notice ${order.report ? "info" : "warn"}`}>
                <Text>{formatReport(order)}</Text>
              </p>
            </CallText>
          </li>
        ))}
      </ul>
    </>
  );
}

function formatReport({ report, error }: UnresolvedOrder): string {
  if (report) return `The host reported at ${formatTime(report.time)}: ${report.summary}`;
  return error ? `Its report cannot be read. ${error}` : "No report yet. The order may have run, or may still run.";
}

function CallText({ call, children }: { call: SessionCall; children: ComponentChildren }): JSX.Element {
  return (
    <div class="call-text">
      <div>
        <strong>
          <Text>{call.name}</Text>
        </strong>{" "}
        <span class="muted">{formatTime(call.time)}</span>
      </div>
      <div class="mono line clamped">
        <Text>{call.detail}</Text>
      </div>
      {children}
    </div>
  );
}
