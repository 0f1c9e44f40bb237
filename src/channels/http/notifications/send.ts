import { CatalogLocation } from "../../../channel-api/location.ts";
import type { DeliveryFailure, NotificationContext, NotificationMessage } from "../../../channel-api/notifications.ts";
import { SealpostError } from "../../../errors/errors.ts";
import { createBody } from "../../../protocol/body.ts";
import type { Headers } from "../../../protocol/call.ts";
import { getAuthType } from "../auth/registry.ts";
import { TokenCache } from "../auth/token-cache.ts";
import { parseSecureUrl } from "../build.ts";
import { USER_AGENT } from "../headers.ts";
import { ConnectionPools } from "../pools.ts";
import { ResponseCollector } from "../response-collector.ts";
import { type PoolProvider, postTokenRequest } from "../token-service.ts";
import { type OutgoingRequest, Transfer } from "../transfer.ts";
import type { HttpNotificationTarget } from "./types.ts";

const DELIVERY_TIMEOUT_MS = 20_000;
const MAX_RESPONSE_BYTES = 64 * 1024;
const JSON_HEADERS = { "content-type": "application/json" };

type PayloadFormatter = (message: NotificationMessage) => { headers: Headers; body: string };

const PAYLOAD_FORMATTERS: Record<HttpNotificationTarget["type"], PayloadFormatter> = {
  ntfy: ({ text, link }) => ({
    headers: { "content-type": "text/plain", title: "Sealpost", ...(link && { click: link }) },
    body: text,
  }),
  slack: ({ text, link }) => ({
    headers: JSON_HEADERS,
    body: JSON.stringify({ text: link ? `${text} <${link}>` : text, unfurl_links: false }),
  }),
  webhook: ({ text, link }) => ({
    headers: JSON_HEADERS,
    body: JSON.stringify({ event: "approval_requested", text, url: link }),
  }),
};

/** Sends one POST through the pools that guard connections. It follows no redirect. */
export async function sendMessage(
  target: HttpNotificationTarget,
  message: NotificationMessage,
  context: NotificationContext,
): Promise<DeliveryFailure | undefined> {
  const urlText = target.url ?? context.secrets.getSecret(target.urlSecret ?? "").reveal();
  const url = parseSecureUrl(urlText.trim(), target, new CatalogLocation());
  if (!url) return { reason: "the value of urlSecret is not an https:// URL", isTransient: false };
  // Notifications are too rare to benefit from kept-alive connections.
  const pools = new ConnectionPools();
  const endpoint = { ...target.endpoint, origin: url.origin };
  const getPool: PoolProvider = (origin) => pools.getPool(endpoint, origin);
  try {
    const status = await postMessage(target, url, getPool, message, context);
    if (status >= 200 && status < 300) return undefined;
    return { reason: `the service responded with status ${status}`, isTransient: status >= 500 || status === 429 };
  } catch (error) {
    if (!(error instanceof SealpostError)) throw error;
    // `error.message` names the origin, so only the code is used.
    if (error.code === "untrusted_target") {
      return { reason: "the service's certificate or address is not trusted (see ca and private)", isTransient: false };
    }
    return { reason: `the request failed (${error.code})`, isTransient: true };
  } finally {
    pools.reset();
  }
}

/** Returns the response's status. */
async function postMessage(
  { type, endpoint }: HttpNotificationTarget,
  { origin, pathname, search }: URL,
  getPool: PoolProvider,
  message: NotificationMessage,
  { environment, secrets, signal }: NotificationContext,
): Promise<number> {
  const { headers, body } = PAYLOAD_FORMATTERS[type](message);
  const request: OutgoingRequest = {
    getPool: () => getPool(origin),
    origin,
    method: "POST",
    path: pathname + search,
    headers: { "user-agent": USER_AGENT, ...headers },
    body: createBody(Buffer.from(body)),
  };
  await getAuthType(endpoint.auth).signRequest(request, endpoint.auth, {
    secrets,
    tokenCache: environment.getService(TokenCache),
    postTokenRequest: (...args) => postTokenRequest(getPool, ...args),
  });
  signal.throwIfAborted();
  const transfer = new Transfer();
  const response = new ResponseCollector(MAX_RESPONSE_BYTES, () => transfer.finish({}));
  const deadline = AbortSignal.any([signal, AbortSignal.timeout(DELIVERY_TIMEOUT_MS)]);
  const abortTransfer = (): void => transfer.fail(new SealpostError("timeout", "The notification timed out.", ""));
  deadline.addEventListener("abort", abortTransfer);
  transfer.start(request, response);
  await transfer.done.finally(() => deadline.removeEventListener("abort", abortTransfer));
  return response.status;
}
