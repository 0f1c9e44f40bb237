import { type ClientRequest, request as httpRequest } from "node:http";
import { request as httpsRequest, type RequestOptions } from "node:https";
import { isIP, type Socket } from "node:net";
import { unescape as percentDecode } from "node:querystring";

/** The proxy responded to CONNECT with a `status` other than 200. */
export class TunnelRefusedError extends Error {
  readonly status: number | undefined;
  readonly code: string;

  constructor(status: number | undefined) {
    super(`The proxy responded to CONNECT with status ${status}.`);
    this.status = status;
    this.code = `HTTP ${status}`;
  }
}

/** Starts a request to the forward proxy `proxy`, with the credentials in its URL as Proxy-Authorization. */
export function sendProxyRequest(proxy: URL, options: RequestOptions): ClientRequest {
  const credentials = Buffer.from(percentDecode(`${proxy.username}:${proxy.password}`)).toString("base64");
  const headers = { ...options.headers, ...(proxy.username && { "proxy-authorization": `Basic ${credentials}` }) };
  const host = proxy.hostname.replace(/^\[|\]$/g, "");
  // By default Node verifies the name in the Host header, which is the target's and not the proxy's.
  const servername = isIP(host) ? "" : host;
  const sendRequest = proxy.protocol === "https:" ? httpsRequest : httpRequest;
  return sendRequest({ host, port: proxy.port, servername, ...options, headers });
}

/**
 * Returns a raw socket to `authority` through `proxy`. Node's `proxyEnv` does not fit: it tunnels only its own TLS
 * connections, and accepts no CA for the proxy.
 */
export function openProxyTunnel(proxy: URL, authority: string, options: RequestOptions = {}): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const headers = { host: authority };
    sendProxyRequest(proxy, { ...options, method: "CONNECT", path: authority, headers, agent: false })
      .on("error", reject)
      .on("connect", ({ statusCode }, socket, initialBytes) => {
        if (statusCode === 200) {
          socket.unshift(initialBytes);
          resolve(socket);
        } else {
          socket.destroy();
          reject(new TunnelRefusedError(statusCode));
        }
      })
      .end();
  });
}
