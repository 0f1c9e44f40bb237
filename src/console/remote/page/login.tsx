import { startAuthentication, startRegistration } from "@simplewebauthn/browser";
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type PageError, setToken } from "../../page/api.ts";
import { Alert, Text } from "../../page/components.tsx";
import { useRoute, useTask } from "../../page/hooks.ts";
import { callRemoteMethod } from "./api.ts";

/** The only view before a login. It enrols this phone first if the URL fragment has an enrolment code. */
export function LoginView({ endReason, onLogin }: { endReason?: PageError; onLogin(): void }): JSX.Element {
  const [enrolledName, setEnrolledName] = useState<string>();
  const routeCode = useRoute().match(/^enrol=([\w-]+)$/)?.[1];
  const [usedCode, setUsedCode] = useState<string>();
  const code = routeCode === usedCode ? undefined : routeCode;
  const task = useTask(code);
  const enrolPhone = async (code: string): Promise<void> => {
    const response = await startRegistration({ optionsJSON: await callRemoteMethod("beginEnrolment", { code }) });
    setEnrolledName((await callRemoteMethod("finishEnrolment", { code, response })).name);
    setUsedCode(code);
    history.replaceState(null, "", "/");
  };
  const logIn = async (): Promise<void> => {
    const optionsJSON = await callRemoteMethod("beginLogin", {});
    const response = await startAuthentication({ optionsJSON });
    setToken((await callRemoteMethod("finishLogin", { challenge: optionsJSON.challenge, response })).token);
    onLogin();
  };
  return (
    <main class="login">
      <img src="/icon.svg" alt="" />
      <h1>{code ? "Enrol this phone" : "Sealpost"}</h1>
      <p class="muted">
        {code
          ? "It creates a passkey that can approve your agents' requests."
          : "Log in to decide what your agents may do. This page never asks for the passphrase."}
      </p>
      {enrolledName && (
        <p class="notice good" role="status">
          <strong>
            Enrolled as <Text>{enrolledName}</Text>.
          </strong>{" "}
          To install this page, choose Add to Home Screen in the browser's menu.
        </p>
      )}
      <Alert failure={task.failure ?? endReason} />
      <button
        type="button"
        class="primary"
        disabled={task.busy}
        onClick={() => task.run(code ? () => enrolPhone(code) : logIn)}
      >
        {code ? "Create passkey" : "Log in with passkey"}
      </button>
    </main>
  );
}
