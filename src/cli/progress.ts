import { printNotice } from "./output.ts";

const TERMINAL_INTERVAL_MS = 200;
const PIPE_INTERVAL_MS = 2000;
const CLEAR_LINE = "\r\x1b[K";

/** A progress line, rewritten in place on a terminal and appended periodically otherwise. Its text must be trusted. */
export class Progress {
  readonly #intervalMs = process.stderr.isTTY ? TERMINAL_INTERVAL_MS : PIPE_INTERVAL_MS;
  #shownAt = performance.now();

  /** Cheap enough for an inner loop: `text` is called only when a line is due. */
  show(text: () => string): void {
    if (performance.now() - this.#shownAt < this.#intervalMs) return;
    this.#shownAt = performance.now();
    if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE + text());
    else printNotice(text());
  }

  end(): void {
    if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE);
  }
}

/** Runs `action`, showing `label` and the elapsed seconds on a terminal. `action` must print nothing. */
export async function withProgress<T>(label: string, action: () => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return action();
  // Print before starting, because `action` may block the event loop throughout.
  process.stderr.write(`${CLEAR_LINE}${label}…`);
  const startTime = performance.now();
  const timer = setInterval(() => {
    process.stderr.write(`${CLEAR_LINE}${label}… ${Math.round((performance.now() - startTime) / 1000)} s`);
  }, 1000);
  return action().finally(() => {
    clearInterval(timer);
    process.stderr.write(CLEAR_LINE);
  });
}

export function formatMegabytes(bytes: number): string {
  return `${(bytes / 1e6).toFixed(1)} MB`;
}
