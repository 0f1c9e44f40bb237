/** How long a channel must be silent before the buffered tail of its output is released. It outlasts a TCP retransmission. */
export const IDLE_TIMEOUT_MS = 500;

/** Calls `onIdle` once `IDLE_TIMEOUT_MS` have passed since the last `restart`. */
export class IdleTimer {
  readonly #onIdle: () => void;
  #timeout: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;

  constructor(onIdle: () => void) {
    this.#onIdle = onIdle;
  }

  restart(): void {
    clearImmediate(this.#immediate);
    this.#timeout?.refresh();
    // After a blocked event loop, timers run before pending input is read. The immediate runs after it.
    this.#timeout ??= setTimeout(() => {
      this.#immediate = setImmediate(this.#onIdle);
    }, IDLE_TIMEOUT_MS);
  }

  stop(): void {
    clearTimeout(this.#timeout);
    clearImmediate(this.#immediate);
    this.#timeout = undefined;
  }
}
