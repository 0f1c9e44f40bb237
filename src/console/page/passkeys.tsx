import { startRegistration } from "@simplewebauthn/browser";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { callMethod } from "./api.ts";
import { Empty, Heading, Pending } from "./components.tsx";
import { useLoad } from "./hooks.ts";
import { NamedPassphraseForm, PasskeyList } from "./passkey-list.tsx";
import { Phones } from "./phones.tsx";

export function Passkeys(): JSX.Element {
  return (
    <>
      <LocalPasskeys />
      <Phones />
    </>
  );
}

function LocalPasskeys(): JSX.Element {
  const [changeCount, setChangeCount] = useState(0);
  const passkeys = useLoad((signal) => callMethod("passkeys", {}, signal), String(changeCount));
  const reloadPasskeys = (): void => setChangeCount((count) => count + 1);
  const addPasskey = async (name: string, passphrase: string): Promise<void> => {
    const optionsJSON = await callMethod("beginEnrolment", { passphrase, name: name || undefined });
    await callMethod("finishEnrolment", { response: await startRegistration({ optionsJSON }) });
    reloadPasskeys();
  };
  return (
    <section class="narrow" aria-label="Passkeys">
      <Heading title="Passkeys" />
      <Pending loadState={passkeys}>Reading the vault…</Pending>
      {passkeys.value?.length === 0 && (
        <Empty title="No passkey yet">Until you add one below, each elevation asks for the passphrase.</Empty>
      )}
      <PasskeyList
        passkeys={passkeys.value ?? []}
        remove={(id) => callMethod("removePasskey", { id }).then(reloadPasskeys)}
      />
      <div class="panel padded">
        <h3>Add a passkey</h3>
        <p class="muted">
          It approves an elevation with your fingerprint, face or PIN, and the log keeps its signature as proof. Logging
          in and unlocking still take the passphrase.
        </p>
        <NamedPassphraseForm
          nameLabel="Passkey name (optional)"
          label="Passphrase"
          action="Add passkey"
          submit={addPasskey}
        />
      </div>
    </section>
  );
}
