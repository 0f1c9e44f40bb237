import { SealpostError } from "../errors/errors.ts";

const WINDOW_MS = 10_000;
const MAX_REQUESTS_PER_WINDOW = 50;

/** A fixed-window limit on login attempts. All clients share it, because an unauthenticated one has no reliable identity. */
export class RateLimit {
  #windowStart = Number.NEGATIVE_INFINITY;
  #requestCount = 0;

  /** Throws `busy` if the current window is full. */
  countRequest(): void {
    if (performance.now() - this.#windowStart >= WINDOW_MS) {
      this.#windowStart = performance.now();
      this.#requestCount = 0;
    }
    if (++this.#requestCount > MAX_REQUESTS_PER_WINDOW) {
      throw new SealpostError("busy", "There are too many login attempts.", "Try again in 10 seconds.");
    }
  }
}
