import { type IncomingMessage, type ServerResponse, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { type ErrorCode, type ErrorDetails, isRefusal } from "../../errors/errors.ts";
import { escapeInvisible } from "../../system/text.ts";

/** Marks a response that the proxy generated. It is removed from a service's responses. */
export const ERROR_HEADER = "sealpost-error";

const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  invalid_request: 400,
  too_large: 413,
  busy: 429,
  locked: 503,
  not_running: 503,
  audit_unavailable: 503,
  timeout: 504,
};
/**
 * By content type, the prefix of a pkt-line that git prints as an error. git discards an HTTP error's body during a
 * push or a fetch.
 */
const GIT_ERROR_PREFIXES = new Map([
  ["application/x-git-receive-pack-result", "\x03"],
  ["application/x-git-upload-pack-result", "ERR "],
]);
const MAX_GIT_MESSAGE_LENGTH = 4000;
const KUBERNETES_USER_AGENT = / kubernetes\//;

/** Responds with `details`, in a format that the client that sent `request` displays. */
export function sendRefusal(request: IncomingMessage, response: ServerResponse, details: ErrorDetails): void {
  const { code, hint } = details;
  const sendResponse = (status: number, type: string, body: string): void => {
    const headers = { "content-type": type, "content-length": Buffer.byteLength(body), [ERROR_HEADER]: code };
    response.writeHead(status, STATUS_CODES[status], headers).end(body);
  };
  const { accept = "", "content-type": contentType = "", "user-agent": userAgent = "" } = request.headers;
  if (userAgent.startsWith("git/") && GIT_ERROR_PREFIXES.has(accept)) {
    const line = `${GIT_ERROR_PREFIXES.get(accept)}${formatErrorText(details).slice(0, MAX_GIT_MESSAGE_LENGTH)}`;
    sendResponse(200, accept, (Buffer.byteLength(line) + 4).toString(16).padStart(4, "0") + line);
  } else if (KUBERNETES_USER_AGENT.test(userAgent)) {
    // client-go shows the message of a `Status` object only.
    const status = getHttpStatus(code);
    const message = formatErrorText(details).trimEnd();
    const body = { kind: "Status", apiVersion: "v1", status: "Failure", code: status, message };
    sendResponse(status, "application/json", JSON.stringify(body));
  } else if (`${accept} ${contentType}`.includes("json")) {
    // gh shows `message`, and npm `error`.
    const message = formatErrorSummary(details);
    sendResponse(
      getHttpStatus(code),
      "application/json",
      `${JSON.stringify({ code, message, error: message, hint })}\n`,
    );
  } else {
    sendResponse(getHttpStatus(code), "text/plain; charset=utf-8", formatErrorText(details));
  }
}

/** Responds to a CONNECT request with `details`, and closes `socket`. */
export function sendTunnelRefusal(socket: Duplex, details: ErrorDetails): void {
  const body = formatErrorText(details);
  const head = [
    `HTTP/1.1 ${getHttpStatus(details.code)} Sealpost ${details.code}`,
    `${ERROR_HEADER}: ${details.code}`,
    "content-type: text/plain; charset=utf-8",
    `content-length: ${Buffer.byteLength(body)}`,
    "connection: close",
  ];
  socket.end(`${head.join("\r\n")}\r\n\r\n${body}`, () => socket.destroy());
}

function getHttpStatus(code: ErrorCode): number {
  return STATUS_BY_CODE[code] ?? (isRefusal(code) ? 403 : 502);
}

function formatErrorSummary({ code, message }: ErrorDetails): string {
  return `sealpost: ${code}: ${escapeInvisible(message)}`;
}

function formatErrorText(details: ErrorDetails): string {
  return `${formatErrorSummary(details)}\n${escapeInvisible(details.hint)}\n`;
}
