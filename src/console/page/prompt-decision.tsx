import { startAuthentication } from "@simplewebauthn/browser";
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type ApprovalPrompt, MAX_NOTE_LENGTH } from "../../protocol/views.ts";
import type { WindowChoice } from "../../protocol/windows.ts";
import { callMethod } from "./api.ts";
import { ArmedButton } from "./armed-button.tsx";
import { PassphraseForm } from "./components.tsx";
import { type Task, useLoad } from "./hooks.ts";
import { WindowForm } from "./windows.tsx";

type Step = "choose" | "passphrase" | "deny" | "window";

export interface DecisionProps {
  prompt: ApprovalPrompt;
  /** Runs each request that decides `prompt`. It belongs to the queue, so that an error outlives the prompt. */
  task: Task;
  /** Called after the daemon has confirmed the decision. */
  onDecided(outcome: "approved" | "denied"): void;
}

interface StepProps extends DecisionProps {
  setStep(step: Step): void;
}

/** The local console's buttons and forms for deciding a prompt. */
export function Decision(props: DecisionProps): JSX.Element {
  const [step, setStep] = useState<Step>("choose");
  const StepView = { choose: Choice, passphrase: Confirmation, deny: Denial, window: WindowStep }[step];
  return <StepView {...props} setStep={setStep} />;
}

function Choice(props: StepProps): JSX.Element {
  const { prompt, task, onDecided, setStep } = props;
  const { id, digest, kind } = prompt;
  const approve = (): void => task.run(() => callMethod("approve", { id, digest }).then(() => onDecided("approved")));
  return (
    <div class="actions decision">
      <button type="button" onClick={() => setStep("deny")}>
        Deny…
      </button>
      {prompt.window && (
        <button type="button" class="secondary" onClick={() => setStep("window")}>
          Approve for longer…
        </button>
      )}
      {kind === "elevation" ? (
        <ElevationChoice {...props} />
      ) : (
        <ArmedButton class="primary" busy={task.busy} onPress={approve}>
          Approve
        </ArmedButton>
      )}
    </div>
  );
}

function WindowStep({
  prompt: { id, digest, window: offer },
  task,
  onDecided,
  setStep,
}: StepProps): JSX.Element | null {
  const approve = (window: WindowChoice): void =>
    task.run(() => callMethod("approve", { id, digest, window }).then(() => onDecided("approved")));
  return offer ? (
    <WindowForm offer={offer} busy={task.busy} onApprove={approve} onBack={() => setStep("choose")} />
  ) : null;
}

function ElevationChoice({ prompt: { id, digest }, task, onDecided, setStep }: StepProps): JSX.Element {
  const passkeyCount = useLoad((signal) => callMethod("passkeys", {}, signal)).value?.length;
  const approve = async (): Promise<void> => {
    const optionsJSON = await callMethod("beginApproval", { id, digest });
    await callMethod("finishApproval", { response: await startAuthentication({ optionsJSON }) });
    onDecided("approved");
  };
  return (
    <>
      {passkeyCount ? (
        <ArmedButton class="primary" busy={task.busy} onPress={() => task.run(approve)}>
          Approve with passkey
        </ArmedButton>
      ) : null}
      <ArmedButton
        class={passkeyCount ? "secondary" : "primary"}
        busy={task.busy}
        onPress={() => setStep("passphrase")}
      >
        {passkeyCount ? "Use passphrase…" : "Approve with passphrase…"}
      </ArmedButton>
    </>
  );
}

function Confirmation({ prompt: { id, digest }, task, onDecided, setStep }: StepProps): JSX.Element {
  const submit = (passphrase: string): Promise<void> =>
    callMethod("approve", { id, digest, passphrase }).then(() => onDecided("approved"));
  return (
    <PassphraseForm label="Passphrase, to approve this elevation" action="Approve" task={task} submit={submit} focus>
      <button type="button" onClick={() => setStep("choose")}>
        Back
      </button>
    </PassphraseForm>
  );
}

export function Denial({ prompt: { id, requester }, task, onDecided, setStep }: StepProps): JSX.Element {
  const note = useRef<HTMLInputElement>(null);
  const retry = useRef<HTMLInputElement>(null);
  useEffect(() => note.current?.focus(), []);
  const deny = (event: Event): void => {
    event.preventDefault();
    const denial = { note: note.current?.value.trim() || undefined, retry: retry.current?.checked === true };
    task.run(() => callMethod("deny", { id, ...denial }).then(() => onDecided("denied")));
  };
  return (
    <form class="inline-form" onSubmit={deny}>
      <label>
        A note for the agent
        <input ref={note} type="text" maxLength={MAX_NOTE_LENGTH} placeholder="Optional" autocomplete="off" />
      </label>
      <button type="submit" class="emphasized" disabled={task.busy}>
        Deny
      </button>
      <button type="button" onClick={() => setStep("choose")}>
        Back
      </button>
      {!requester && (
        <label class="check">
          <input ref={retry} type="checkbox" />
          Let it ask again. Otherwise the session cannot repeat this action until you reopen it.
        </label>
      )}
    </form>
  );
}
