import { useEffect, useState } from "preact/hooks";
import type { ErrorDetails } from "../../../errors/errors.ts";
import type { ConsoleState } from "../../daemon-link.ts";
import type { PageError } from "../../page/api.ts";
import { callRemoteMethod, type RemoteResult } from "./api.ts";

const POLL_INTERVAL_MS = 1000;
const POLL_TIMEOUT_MS = 3500;

export type RemoteState = RemoteResult<"prompts"> & Pick<ConsoleState, "vault">;

const VAULT_STATES_BY_CODE: Partial<Record<ErrorDetails["code"], RemoteState["vault"]>> = {
  locked: "locked",
  not_running: "stopped",
  timeout: "unresponsive",
};

/**
 * Polls the state while the page is visible. A phone suspends a hidden page and drops its connections, so a stream
 * would not last. Returns undefined until a poll has completed since the page became visible.
 */
export function useRemoteState(onLoginEnd: (reason: PageError) => void): RemoteState | undefined {
  const [state, setState] = useState<RemoteState>();
  useEffect(() => {
    let pollController = new AbortController();
    const pollState = async (signal: AbortSignal): Promise<void> => {
      while (!signal.aborted) {
        const result = await fetchState();
        if (signal.aborted) return;
        if ("hint" in result) return onLoginEnd(result);
        setState(result);
        await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      }
    };
    const restartPolling = (): void => {
      pollController.abort();
      pollController = new AbortController();
      setState(undefined);
      if (!document.hidden) void pollState(pollController.signal);
    };
    document.addEventListener("visibilitychange", restartPolling);
    restartPolling();
    return () => {
      document.removeEventListener("visibilitychange", restartPolling);
      pollController.abort();
    };
  }, []);
  return state;
}

/** Returns the state, or the reason that the login has ended. */
async function fetchState(): Promise<RemoteState | PageError> {
  try {
    return { ...(await callRemoteMethod("prompts", {}, POLL_TIMEOUT_MS)), vault: "unlocked" };
  } catch (error) {
    const details = error as ErrorDetails;
    if (details.code === "revoked") return details;
    return { vault: VAULT_STATES_BY_CODE[details.code] ?? "disconnected", cards: [], sessions: [], windows: [] };
  }
}
