import { type JSX, render } from "preact";
import { useRef, useState } from "preact/hooks";
import type { ConsoleState } from "../daemon-link.ts";
import { logIn } from "./api.ts";
import { Alert, Message, PassphraseForm } from "./components.tsx";
import { useTask } from "./hooks.ts";
import { Shell } from "./shell.tsx";

const DISCONNECTED_MESSAGE =
  "This page no longer shows what is happening, and another program could take its address. Close it, and run " +
  "`sp console` again. To stop every agent now, run `sp lock`.";

function App(): JSX.Element {
  const [consoleState, setConsoleState] = useState<ConsoleState>();
  const [notice, setNotice] = useState<string>();
  const [disconnected, setDisconnected] = useState(false);
  const logoutController = useRef<AbortController>(null);
  const task = useTask();
  const submitLogin = async (passphrase: string): Promise<void> => {
    logoutController.current = new AbortController();
    const reason = await logIn(passphrase, setConsoleState, logoutController.current.signal);
    setConsoleState(undefined);
    setNotice(reason);
    setDisconnected(reason === undefined && !logoutController.current.signal.aborted);
  };
  if (consoleState) return <Shell consoleState={consoleState} logOut={() => logoutController.current?.abort()} />;
  return (
    <main class="login">
      {!disconnected && <img src="/icon.svg" alt="" />}
      <h1>{disconnected ? "The console has ended" : "Sealpost"}</h1>
      <p class="muted">
        <Message>
          {disconnected ? DISCONNECTED_MESSAGE : (notice ?? "Log in to decide what your agents may do.")}
        </Message>
      </p>
      {!disconnected && (
        <>
          <PassphraseForm label="Passphrase" action="Log in" task={task} submit={submitLogin} focus />
          <Alert failure={task.failure} />
          <p class="muted small">
            <Message>Type it here only if `sp console` printed this page's address.</Message>
          </p>
        </>
      )}
    </main>
  );
}

render(<App />, document.body);
