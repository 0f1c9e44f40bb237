import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import {
  describeWindowDuration,
  formatCommand,
  SUGGESTED_WINDOW_S,
  type WindowChoice,
  type WindowOffer,
  type WindowView,
} from "../../protocol/windows.ts";
import { formatSeconds } from "../../system/duration.ts";
import { formatCount } from "../../system/text.ts";
import { callMethod } from "./api.ts";
import { ArmedButton } from "./armed-button.tsx";
import { Alert, Badge, Heading, Text } from "./components.tsx";
import { formatTime } from "./format.ts";
import { useTask } from "./hooks.ts";

// Approval windows: the form that opens one, and the list of open ones.

const DURATIONS_S = [5 * 60, SUGGESTED_WINDOW_S, 60 * 60];

interface FormProps {
  offer: WindowOffer;
  busy: boolean;
  onApprove(choice: WindowChoice): void;
  onBack(): void;
}

/** Lets the operator choose among the windows of `offer`, and states what the chosen one admits. */
export function WindowForm({ offer, busy, onApprove, onBack }: FormProps): JSX.Element {
  const { scopes, max_duration_s: maxDurationS } = offer;
  const [duration, setDuration] = useState<WindowChoice["duration"]>("command");
  const [scope, setScope] = useState(scopes[0]);
  const buttons = useRef<HTMLDivElement>(null);
  useEffect(() => void buttons.current?.scrollIntoView({ block: "nearest" }), []);
  const durations = ["command" as const, ...DURATIONS_S.filter((seconds) => seconds < maxDurationS), maxDurationS];
  return (
    <>
      <fieldset class="segments" aria-label="Duration">
        {durations.map((option) => (
          <button key={option} type="button" aria-pressed={option === duration} onClick={() => setDuration(option)}>
            {option === "command" ? "This command" : formatSeconds(option)}
          </button>
        ))}
      </fieldset>
      {scopes.length > 1 && (
        <fieldset class="segments" aria-label="Scope">
          {scopes.map((option) => (
            <button
              key={option.id}
              type="button"
              aria-pressed={option.id === scope?.id}
              onClick={() => setScope(option)}
            >
              {option.id}
            </button>
          ))}
        </fieldset>
      )}
      <p class="notice warn line">
        <Text>{`Without asking again, ${describeWindowDuration(offer, duration)}, this session may use: `}</Text>
        <strong class="mono">
          <Text>{scope?.admits}</Text>
        </strong>
      </p>
      <div ref={buttons} class="actions decision">
        <button type="button" onClick={onBack}>
          Back
        </button>
        <ArmedButton class="primary" busy={busy} onPress={() => onApprove({ duration, scope: scope?.id })}>
          Approve and open window
        </ArmedButton>
      </div>
    </>
  );
}

export function OpenWindows({ windows }: { windows: WindowView[] }): JSX.Element | null {
  if (windows.length === 0) return null;
  return (
    <section aria-label="Open windows">
      <Heading title="Open windows" />
      <ul class="panel list">
        {windows.map((window) => (
          <OpenWindow key={window.id} window={window} />
        ))}
      </ul>
    </section>
  );
}

function OpenWindow({ window }: { window: WindowView }): JSX.Element {
  const { id, session, admits, command, use_count: useCount, expires_at: expiresAt } = window;
  const task = useTask();
  return (
    <li class="item">
      <div class="call-text">
        <div class="mono line">
          <Text>{admits}</Text>
        </div>
        <div class="tags">
          <Badge tone="info">{formatCount(useCount, "use")}</Badge>
          <a href={`#session/${session}`}>{session}</a>
          <Text>{`until ${formatTime(expiresAt)}${command ? `, while ${formatCommand(command)} runs` : ""}`}</Text>
        </div>
        <Alert failure={task.failure} />
      </div>
      <ArmedButton class="" busy={task.busy} onPress={() => task.run(() => callMethod("closeWindow", { id }))}>
        Close
      </ArmedButton>
    </li>
  );
}
