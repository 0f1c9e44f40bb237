import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { SuggestionView } from "../suggestions.ts";
import { callMethod } from "./api.ts";
import { Alert, PassphraseForm, Rows } from "./components.tsx";
import { useTask } from "./hooks.ts";

/** Renders a button that proposes a rule for the `out_of_scope` call `request`, and then the rule for review. */
export function RuleSuggestion({ request }: { request: string }): JSX.Element {
  const task = useTask();
  const [suggestion, setSuggestion] = useState<SuggestionView>();
  const [isAdded, setIsAdded] = useState(false);
  const loadSuggestion = (): void => task.run(() => callMethod("suggestRule", { id: request }).then(setSuggestion));
  const addRule = async (id: string, passphrase: string): Promise<void> => {
    await callMethod("acceptRule", { id, passphrase });
    setIsAdded(true);
  };
  return (
    <div class="rule-suggestion">
      {isAdded && (
        <p class="notice good" role="status">
          The rule was added. The agent can repeat its call.
        </p>
      )}
      {!isAdded && suggestion && (
        <>
          <Rows rows={suggestion.rows} />
          <PassphraseForm
            label="Passphrase, to add this rule"
            action="Add rule"
            task={task}
            submit={(passphrase) => addRule(suggestion.id, passphrase)}
            focus
          >
            <button type="button" onClick={() => setSuggestion(undefined)}>
              Back
            </button>
          </PassphraseForm>
        </>
      )}
      {!suggestion && (
        <button type="button" disabled={task.busy} onClick={loadSuggestion}>
          Suggest a rule
        </button>
      )}
      <Alert failure={task.failure} />
    </div>
  );
}
