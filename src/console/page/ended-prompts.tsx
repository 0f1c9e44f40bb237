import type { JSX } from "preact";
import type { EndedPrompt } from "../../protocol/prompt-outcome.ts";
import type { CallView } from "../../protocol/views.ts";
import { callMethod } from "./api.ts";
import { Alert, Badge, ErrorBoundary, Heading, Text } from "./components.tsx";
import { formatTime } from "./format.ts";
import { useTask } from "./hooks.ts";
import { OUTCOME_TONES } from "./prompt-queue.tsx";

/** Lists the requests that expired undecided, until the operator dismisses them. */
export function MissedRequests({ calls }: { calls: CallView[] }): JSX.Element | null {
  const task = useTask(calls.length);
  if (calls.length === 0) return null;
  const dismiss = (): void => task.run(() => callMethod("dismissExpired", { ids: calls.map(({ id }) => id) }));
  return (
    <section aria-label="Missed requests">
      <Heading title="Missed requests">
        <button type="button" onClick={dismiss}>
          Dismiss
        </button>
      </Heading>
      <Alert failure={task.failure} />
      <ul class="panel list">
        {calls.map(({ id, time, name, detail }) => (
          <EndedPromptRow key={id} prompt={{ time: Date.parse(time), name, detail, outcome: "expired" }} />
        ))}
      </ul>
    </section>
  );
}

/** Lists how the latest prompts ended, whether or not this page showed them. */
export function EndedPrompts({ prompts }: { prompts: EndedPrompt[] }): JSX.Element | null {
  if (prompts.length === 0) return null;
  return (
    <section aria-label="Earlier requests">
      <Heading title="Earlier requests" />
      <ul class="panel list">
        {prompts.map((prompt) => (
          <ErrorBoundary key={prompt.id} fallback={null}>
            <EndedPromptRow prompt={prompt} />
          </ErrorBoundary>
        ))}
      </ul>
    </section>
  );
}

function EndedPromptRow({
  prompt: { session, time, name, detail, outcome, callState },
}: {
  prompt: Omit<EndedPrompt, "id" | "session"> & { session?: string };
}): JSX.Element {
  return (
    <li>
      <a class="session" href={session && `#session/${encodeURIComponent(session)}`}>
        <span class="tags">
          <Badge tone={OUTCOME_TONES[outcome]}>{outcome}</Badge>
          <strong>
            <Text>{name}</Text>
          </strong>
          <Text>{callState}</Text>
        </span>
        <span class="muted">{formatTime(time)}</span>
        <span class="mono muted wide line clamped">
          <Text>{detail}</Text>
        </span>
      </a>
    </li>
  );
}
