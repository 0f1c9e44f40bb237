import type { JSONRPCNotification, ProgressToken } from "@modelcontextprotocol/server";
import type { Progress } from "../../protocol/data-records.ts";

const PROGRESS_INTERVAL_MS = 3000;
const PROGRESS_MESSAGE = "Waiting for the result. If the call needs approval, decide in `sp watch` or `sp console`.";

/**
 * Sends the progress notifications of one call. Until the target reports its own progress, it sends one at each
 * interval, so that the client shows the wait and can reset its timeout.
 */
export class ProgressReporter {
  readonly #progressToken: ProgressToken;
  readonly #send: (notification: JSONRPCNotification) => void;
  readonly #timer: NodeJS.Timeout;
  #intervalCount = 0;
  #isStopped = false;

  constructor(progressToken: ProgressToken, send: (notification: JSONRPCNotification) => void) {
    this.#progressToken = progressToken;
    this.#send = send;
    const reportWait = (): void => this.#notify({ progress: ++this.#intervalCount, message: PROGRESS_MESSAGE });
    this.#timer = setInterval(reportWait, PROGRESS_INTERVAL_MS).unref();
  }

  /** Forwards the target's progress. The value must increase, so it is offset past those already sent. */
  readonly forwardProgress = ({ progress, total, message }: Progress): void => {
    clearInterval(this.#timer);
    const offset = this.#intervalCount > 0 ? this.#intervalCount + 1 : 0;
    this.#notify({ progress: progress + offset, total: total === undefined ? undefined : total + offset, message });
  };

  stop(): void {
    clearInterval(this.#timer);
    this.#isStopped = true;
  }

  #notify(progress: Progress): void {
    if (this.#isStopped) return;
    const params = { progressToken: this.#progressToken, ...progress };
    this.#send({ jsonrpc: "2.0", method: "notifications/progress", params });
  }
}
