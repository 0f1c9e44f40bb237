import type { Dispatcher } from "undici";
import { SealpostError } from "../../errors/errors.ts";
import { createBody } from "../../protocol/body.ts";
import type { Headers } from "../../protocol/call.ts";
import { asObject, parseJson } from "../../system/json.ts";
import { createTokenUnavailableError, type TokenResponse } from "./auth/token-response.ts";
import { USER_AGENT } from "./headers.ts";
import { ResponseCollector } from "./response-collector.ts";
import { Transfer } from "./transfer.ts";

const TOKEN_TIMEOUT_MS = 30_000;
const MAX_RESPONSE_BYTES = 1024 * 1024;

/** Returns the pool for `origin`, with the CA, proxy and address guard of the endpoint that needs the token. */
export type PoolProvider = (origin: string) => Dispatcher;

/** Sends one POST to the token service at `url`, or a GET if `body` is undefined. It follows no redirect. */
export async function postTokenRequest(
  getPool: PoolProvider,
  url: string,
  extraHeaders: Headers,
  body: string | undefined,
): Promise<TokenResponse> {
  const { origin, pathname, search } = new URL(url);
  const headers = { accept: "application/json", "user-agent": USER_AGENT, ...extraHeaders };
  const content = body === undefined ? { method: "GET" } : { method: "POST", body: createBody(Buffer.from(body)) };
  const request = { origin, path: pathname + search, headers, ...content };
  const transfer = new Transfer();
  const response = new ResponseCollector(MAX_RESPONSE_BYTES, () =>
    transfer.fail(createTokenUnavailableError(`The token response of ${origin} is too large.`)),
  );
  transfer.start({ ...request, getPool: () => getPool(origin) }, response);
  const timer = setTimeout(
    () => transfer.fail(createTokenUnavailableError(`${origin} did not respond before the timeout.`, "timeout")),
    TOKEN_TIMEOUT_MS,
  );
  try {
    await transfer.done;
  } catch (error) {
    // Only the outcome of the token request is unknown. The agent's request has not been sent.
    const isOutcomeUnknown = error instanceof SealpostError && error.code === "outcome_unknown";
    throw isOutcomeUnknown ? createTokenUnavailableError(error.message) : error;
  } finally {
    clearTimeout(timer);
  }
  const text = response.getBody().toString();
  return { origin, status: response.status, headers: response.headers, text, fields: asObject(parseJson(text)) };
}
