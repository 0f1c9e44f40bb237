import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { ArmedButton } from "./armed-button.tsx";
import { Alert, PassphraseForm, Text } from "./components.tsx";
import { formatTime } from "./format.ts";
import { useTask } from "./hooks.ts";

interface ListProps {
  passkeys: { id: string; name?: string; addedAt: number }[];
  remove(id: string): Promise<unknown>;
}

/** Each Remove button is an `ArmedButton`, so a double click cannot reach the row that moves under the pointer. */
export function PasskeyList({ passkeys, remove }: ListProps): JSX.Element | null {
  const task = useTask();
  if (passkeys.length === 0) return null;
  return (
    <>
      <ul class="panel list">
        {passkeys.map(({ id, name, addedAt }) => (
          <li key={id} class="item">
            <div>
              <strong>
                <Text>{name ?? `Passkey ${id.slice(0, 8)}`}</Text>
              </strong>
              <div class="muted">Added {formatTime(addedAt)}</div>
            </div>
            <ArmedButton class="" busy={task.busy} onPress={() => task.run(() => remove(id))}>
              Remove
            </ArmedButton>
          </li>
        ))}
      </ul>
      <Alert failure={task.failure} />
    </>
  );
}

interface FormProps {
  nameLabel: string;
  label: string;
  action: string;
  submit(name: string, passphrase: string): Promise<unknown>;
}

/** Asks for the name of a new passkey, and for the passphrase. */
export function NamedPassphraseForm({ nameLabel, label, action, submit }: FormProps): JSX.Element {
  const [name, setName] = useState("");
  const task = useTask();
  const submitWithName = (passphrase: string): Promise<void> => submit(name.trim(), passphrase).then(() => setName(""));
  return (
    <>
      <div class="inline-form">
        <label>
          {nameLabel}
          <input type="text" maxLength={40} value={name} onInput={(event) => setName(event.currentTarget.value)} />
        </label>
      </div>
      <PassphraseForm label={label} action={action} task={task} submit={submitWithName} />
      <Alert failure={task.failure} />
    </>
  );
}
