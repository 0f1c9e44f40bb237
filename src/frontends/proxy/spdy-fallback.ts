import type { IncomingMessage, ServerResponse } from "node:http";
import type { ErrorDetails } from "../../errors/errors.ts";
import type { Result } from "../../protocol/call.ts";
import { sendRefusal } from "./refusal.ts";

/** A service's response to a handshake that it did not accept. `body` is masked, and may be only the start. */
export interface Rejection {
  status: number;
  body: Buffer;
}

const MAX_FAILURES = 64;

/**
 * When a WebSocket handshake fails, kubectl discards the error and repeats the request as a SPDY upgrade. This answers
 * that request with the handshake's failure, so that kubectl prints the real cause.
 */
export class SpdyFallback {
  readonly #failuresByUrl = new Map<string, Rejection | ErrorDetails>();

  recordFailure(url: string, result: Result, rejection: Rejection | undefined): void {
    const failures = this.#failuresByUrl.set(url, rejection ?? (result as ErrorDetails));
    if (failures.size > MAX_FAILURES) failures.delete(failures.keys().next().value as string);
  }

  /** Returns false, without responding, unless `request` is a SPDY upgrade that follows a failed handshake for `url`. */
  replayFailure(url: string, request: IncomingMessage, response: ServerResponse): boolean {
    const failure = request.headers.upgrade === "SPDY/3.1" ? this.#failuresByUrl.get(url) : undefined;
    if (!failure) return false;
    if ("body" in failure) response.writeHead(failure.status).end(failure.body);
    else sendRefusal(request, response, failure);
    return true;
  }
}
