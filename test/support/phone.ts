import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";

export const HOST = "approve.service.test";
export const ORIGIN = `https://${HOST}`;

/** Sends a request to the remote listener on `port` as its reverse proxy would, and returns the parsed response. */
export async function postToListener(port, name, params = {}, headers = {}) {
  const options = { port, method: "POST", path: `/${name}`, headers: { host: HOST, origin: ORIGIN, ...headers } };
  const [response] = await once(request({ host: "127.0.0.1", ...options }).end(JSON.stringify(params)), "response");
  return json(response);
}
