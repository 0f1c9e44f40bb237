import type { JSX } from "preact";
import { formatProgram } from "../../../protocol/prompt-rows.ts";
import { formatTimeOfDay } from "../../../system/text.ts";
import { ArmedButton } from "../../page/armed-button.tsx";
import { Alert, Heading, Lines, Text } from "../../page/components.tsx";
import { useTask } from "../../page/hooks.ts";
import { callRemoteMethod } from "./api.ts";
import type { RemoteState } from "./state.ts";

/** Lists the approval windows and the sessions, each with a button that revokes it. */
export function AccessList({ sessions, windows = [] }: Pick<RemoteState, "sessions" | "windows">): JSX.Element | null {
  const task = useTask();
  const rows = [
    ...windows.map(({ id, admits, expires_at }) => ({
      id,
      title: `Window until ${formatTimeOfDay(expires_at)}`,
      lines: [admits],
      action: "End",
    })),
    ...sessions.map(({ id, caller, names }) => ({
      id,
      title: formatProgram(caller).replace(/\S*\//g, ""),
      lines: [caller.directory ?? `pid ${caller.pid}`, names.join(", ") || "No grants"],
      action: "Revoke",
    })),
  ];
  if (rows.length === 0) return null;
  return (
    <section aria-label="Sessions">
      <Heading title="Sessions" />
      <ul class="panel list">
        {rows.map(({ id, title, lines, action }) => (
          <li key={id} class="item">
            <div>
              <strong>
                <Text>{title}</Text>
              </strong>
              <div class="muted">
                <Lines lines={lines} />
              </div>
            </div>
            <ArmedButton class="" busy={task.busy} onPress={() => task.run(() => callRemoteMethod("revoke", { id }))}>
              {action}
            </ArmedButton>
          </li>
        ))}
      </ul>
      <Alert failure={task.failure} />
    </section>
  );
}
