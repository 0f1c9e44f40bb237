import { startAuthentication } from "@simplewebauthn/browser";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { WindowChoice } from "../../../protocol/windows.ts";
import { ArmedButton } from "../../page/armed-button.tsx";
import { type DecisionProps, Denial } from "../../page/prompt-decision.tsx";
import { WindowForm } from "../../page/windows.tsx";
import { callRemoteMethod } from "./api.ts";

/** The phone's buttons for deciding a prompt. Every approval takes the passkey. */
export function RemoteDecision(props: DecisionProps): JSX.Element {
  const { prompt, task, onDecided } = props;
  const [step, setStep] = useState<"choose" | "window" | "deny">("choose");
  const showChoice = (): void => setStep("choose");
  const approve = (window?: WindowChoice): void =>
    task.run(async () => {
      const optionsJSON = await callRemoteMethod("beginApproval", { id: prompt.id, digest: prompt.digest, window });
      await callRemoteMethod("finishApproval", { response: await startAuthentication({ optionsJSON }) });
      onDecided("approved");
    });
  if (step === "deny") return <Denial {...props} setStep={showChoice} />;
  if (step === "window" && prompt.window) {
    return <WindowForm offer={prompt.window} busy={task.busy} onApprove={approve} onBack={showChoice} />;
  }
  return (
    <>
      <div class="actions decision">
        <button type="button" onClick={() => setStep("deny")}>
          Deny…
        </button>
        <ArmedButton class="primary" busy={task.busy} onPress={() => approve()}>
          Approve
        </ArmedButton>
      </div>
      {prompt.window && (
        <button type="button" onClick={() => setStep("window")}>
          Approve for longer…
        </button>
      )}
    </>
  );
}
