import { type IncomingMessage, request, type ServerResponse } from "node:http";
import { request as secureRequest } from "node:https";
import { connect, type LookupFunction, type Socket } from "node:net";
import { pipeline } from "node:stream";
import { type ErrorDetails, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { createGuardedLookup, resolveName } from "../../system/addresses.ts";
import {
  formatAuthority,
  getHostPort,
  type HostPort,
  listNoProxyEntries,
  matchesNoProxy,
  matchesPassRule,
  type PassRule,
} from "../../system/hosts.ts";
import { openProxyTunnel, sendProxyRequest } from "../../system/proxy-request.ts";
import { sendRefusal, sendTunnelRefusal } from "./refusal.ts";

export const ESTABLISHED = "HTTP/1.1 200 Connection established\r\n\r\n";
const HOP_BY_HOP = /^(host|connection|keep-alive|proxy-.*|te|trailer|upgrade|expect)$/i;
const MAX_REFUSED_AUTHORITY_COUNT = 20;

interface Route {
  proxy?: URL;
  lookup?: LookupFunction;
}

/**
 * Forwards traffic for hosts without a grant, unmodified and with no credential, through the user's proxy if one is
 * set.
 */
export class Passthrough {
  /** The first `host:port` targets that matched no `--pass` rule. */
  readonly refusedAuthorities = new Set<string>();
  readonly #noProxyEntries: string[];
  readonly #environment: NodeJS.ProcessEnv;
  readonly #passRules: PassRule[] | undefined;

  /** If `passRules` is defined, a target that matches none of them is refused. */
  constructor(environment: NodeJS.ProcessEnv, passRules: PassRule[] | undefined) {
    this.#environment = environment;
    this.#passRules = passRules;
    this.#noProxyEntries = listNoProxyEntries(environment);
  }

  /** Connects `client` to `target`. Throws if `target` is refused or the user's proxy setting is invalid. */
  tunnel(target: HostPort, client: Socket): void {
    const { proxy, lookup } = this.#selectRoute(target, true);
    const sendError = (error: unknown): void => sendTunnelRefusal(client, createUnreachableError(target, proxy, error));
    const pipeSockets = (upstream: Socket): void => {
      upstream.off("error", sendError).setNoDelay(true);
      client.write(ESTABLISHED);
      pipeline(client, upstream, (error) => error && upstream.destroy());
      pipeline(upstream, client, (error) => error && client.destroy());
    };
    if (!proxy) {
      const upstream = connect({ ...target, lookup, allowHalfOpen: true, autoSelectFamily: true });
      upstream.on("error", sendError).once("connect", () => pipeSockets(upstream));
      client.once("close", () => upstream.connecting && upstream.destroy());
      return;
    }
    openProxyTunnel(proxy, formatAuthority(target)).then(pipeSockets, sendError);
  }

  /** Forwards a request in absolute form. `path` is its path and query as received. Throws as `tunnel` does. */
  forward(url: URL, path: string, incoming: IncomingMessage, response: ServerResponse): void {
    const target = getHostPort(url);
    const { proxy, lookup } = this.#selectRoute(target, url.protocol === "https:");
    const { method } = incoming;
    const forwardedHeaders = Object.entries(incoming.headers).filter(([name]) => !HOP_BY_HOP.test(name));
    const headers = { ...Object.fromEntries(forwardedHeaders), host: url.host };
    const outgoing = proxy
      ? sendProxyRequest(proxy, { method, path: url.origin + path, headers })
      : getRequestFunction(url)({ ...target, method, path, headers, lookup });
    outgoing.on("error", (error) => {
      if (response.headersSent) response.destroy();
      else sendRefusal(incoming, response, createUnreachableError(target, proxy, error));
    });
    outgoing.on("response", (upstreamResponse) => {
      const getHeaderName = (index: number): string => upstreamResponse.rawHeaders[index - (index % 2)] ?? "";
      const responseHeaders = upstreamResponse.rawHeaders.filter(
        (_, index) => !/^(connection|keep-alive|transfer-encoding)$/i.test(getHeaderName(index)),
      );
      try {
        // The empty write sends the head at once. `flushHeaders` would encode the header bytes as UTF-8.
        response.writeHead(upstreamResponse.statusCode ?? 502, responseHeaders).write(Buffer.alloc(0));
        pipeline(upstreamResponse, response, () => {});
      } catch {
        response.destroy();
      }
    });
    response.once("close", () => outgoing.destroy());
    incoming.pipe(outgoing);
  }

  #selectRoute(target: HostPort, isSecure: boolean): Route {
    const matchingRules = this.#passRules?.filter((rule) => matchesPassRule(rule, target));
    if (matchingRules?.length === 0) {
      const authority = formatAuthority(target);
      if (this.refusedAuthorities.size < MAX_REFUSED_AUTHORITY_COUNT) this.refusedAuthorities.add(authority);
      const hint = `Do not retry. Your user can start the sandbox with --pass ${authority}.`;
      throw new SealpostError("out_of_scope", `The sandbox may not reach ${authority}.`, hint);
    }
    const proxy = this.#noProxyEntries.some((entry) => matchesNoProxy(entry, target))
      ? undefined
      : this.#getUpstreamProxy(isSecure);
    // Anyone may control a subdomain of a wildcard, and resolve it to a loopback or private address.
    return {
      proxy,
      lookup: matchingRules?.every(({ includesSubdomains }) => includesSubdomains)
        ? createGuardedLookup(resolveName, false)
        : undefined,
    };
  }

  #getUpstreamProxy(isSecure: boolean): URL | undefined {
    const names = [isSecure ? "https_proxy" : "http_proxy", "all_proxy"].flatMap((name) => [name, name.toUpperCase()]);
    const name = names.find((candidate) => this.#environment[candidate]);
    if (name === undefined) return undefined;
    const value = this.#environment[name]?.trim() ?? "";
    const text = value.includes("://") ? value : `http://${value}`;
    if (/^https?:/i.test(text) && URL.canParse(text)) return new URL(text);
    const message = `${name} is not the URL of an HTTP or HTTPS proxy, and sp run can use no other kind.`;
    throw new SealpostError("unreachable", message, "Change it, or name this host in NO_PROXY.");
  }
}

function getRequestFunction(url: URL): typeof request {
  return url.protocol === "https:" ? secureRequest : request;
}

function createUnreachableError(target: HostPort, proxy: URL | undefined, error: unknown): ErrorDetails {
  const proxyDetail = proxy ? ` through the proxy ${proxy.host}` : "";
  const cause = error instanceof SealpostError ? "its name leads to a private address" : getSystemCode(error);
  const message = `${formatAuthority(target)} could not be reached${proxyDetail} (${cause}).`;
  return { code: "unreachable", message, hint: "Check the address and the network. This host is not a granted one." };
}
