// Every URL in discovery comes from the MCP server, which is untrusted.
import { isIP } from "node:net";
import type { FetchLike } from "@modelcontextprotocol/client";
import { LOOPBACK } from "../../../channels/http/build.ts";
import { buildRequestHeaders } from "../../../channels/http/headers.ts";
import type { ConnectionPools } from "../../../channels/http/pools.ts";
import { ResponseCollector } from "../../../channels/http/response-collector.ts";
import { Transfer } from "../../../channels/http/transfer.ts";
import type { Endpoint } from "../../../channels/http/types.ts";
import { SealpostError } from "../../../errors/errors.ts";
import { createBody } from "../../../protocol/body.ts";
import { classifyAddress } from "../../../system/addresses.ts";

const TIMEOUT_MS = 20_000;
const MAX_RESPONSE_BYTES = 1024 * 1024;
const BODILESS_STATUSES = [204, 205, 304];

/**
 * Returns `text` as a URL, or throws `untrusted_target` if the server of `endpoint` may not direct a request to it. The
 * pools check the addresses of a host name, but not `localhost` or an IP literal, which only an operator writes otherwise.
 */
export function checkDiscoveredUrl(text: string | URL, endpoint: Endpoint): URL {
  const url = URL.parse(text);
  const refusal = url ? findRefusal(url, endpoint) : "is not a URL";
  if (url && !refusal) return url;
  const message = `The server's login metadata names ${String(text).slice(0, 200)}, which ${refusal}.`;
  throw new SealpostError("untrusted_target", message, "Nothing was sent to it. Check the server's URL.");
}

function findRefusal({ protocol, hostname, username, password }: URL, endpoint: Endpoint): string | undefined {
  const server = new URL(endpoint.origin);
  const isLoopback = LOOPBACK.test(hostname);
  if (protocol !== "https:" && !(protocol === "http:" && server.protocol === "http:" && isLoopback)) {
    return "is not an https:// URL";
  }
  if (username || password) return "contains a user name or a password";
  if (isLoopback) return LOOPBACK.test(server.hostname) ? undefined : "is on this machine";
  const address = hostname.replace(/^\[|]$/g, "");
  if (hostname === server.hostname || !isIP(address)) return undefined;
  const kind = classifyAddress(address);
  return kind === "public" || (kind === "private" && endpoint.private) ? undefined : "is not a public address";
}

/** Returns a `fetch` with the CA, proxy and address guard of `endpoint`. It sends no credential and follows no redirect. */
export function createGuardedFetch(endpoint: Endpoint, pools: ConnectionPools): FetchLike {
  return async (input, { method = "GET", headers, body } = {}) => {
    const { origin, pathname, search } = checkDiscoveredUrl(input, endpoint);
    const transfer = new Transfer();
    const fail = (code: "timeout" | "too_large", predicate: string): void =>
      transfer.fail(new SealpostError(code, `${origin} ${predicate}.`, "Check the server's URL, and try again."));
    const response = new ResponseCollector(MAX_RESPONSE_BYTES, () => fail("too_large", "sent more than 1 MiB"));
    const request = {
      getPool: () => pools.getPool(endpoint, origin),
      origin,
      method,
      path: pathname + search,
      headers: buildRequestHeaders(Object.fromEntries(new Headers(headers))),
      body: typeof body === "string" ? createBody(Buffer.from(body)) : undefined,
    };
    const timer = setTimeout(() => fail("timeout", "did not respond in time"), TIMEOUT_MS);
    transfer.start(request, response);
    await transfer.done.finally(() => clearTimeout(timer));
    const { status } = response;
    const content = BODILESS_STATUSES.includes(status) ? null : new Uint8Array(response.getBody());
    return new Response(content, { status, headers: response.headers });
  };
}
