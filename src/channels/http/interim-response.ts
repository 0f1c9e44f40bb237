import type { Socket } from "node:net";
import symbols from "undici/lib/core/symbols.js";

interface Parser {
  onHeadersComplete(statusCode: number, upgrade: boolean, shouldKeepAlive: boolean): number;
}

/**
 * RFC 9110, section 15.2, requires a client to accept a 1xx response that it did not ask for. undici destroys the
 * socket on a 100 and has no option for it, so its parser is given a 102, which it skips.
 * Call this after undici has attached its parser to `socket`.
 */
export function skipContinueResponses(socket: Socket): void {
  const parser = (socket as unknown as Record<symbol, Parser | undefined>)[symbols.kParser];
  if (!parser) return;
  const onHeadersComplete = parser.onHeadersComplete.bind(parser);
  parser.onHeadersComplete = (statusCode, upgrade, shouldKeepAlive): number =>
    onHeadersComplete(statusCode === 100 ? 102 : statusCode, upgrade, shouldKeepAlive);
}
