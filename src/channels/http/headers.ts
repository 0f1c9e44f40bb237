import type { HeaderField, Headers } from "../../protocol/call.ts";
import { isChecksumHeader } from "../../protocol/validator-headers.ts";
import { isCompression } from "./decode.ts";

export const USER_AGENT = "sealpost";

/** These could make the service echo a secret in an encoding or in byte ranges that masking does not match. */
const STRIPPED_REQUEST_HEADERS = new Set(["accept-charset", "accept-encoding", "range", "request-range", "te"]);
const REDIRECT_HEADERS = [
  "accept",
  "accept-encoding",
  "range",
  "if-range",
  "if-none-match",
  "if-modified-since",
  "user-agent",
];
const STRIPPED_RESPONSE_HEADERS = new Set([
  ...["set-cookie", "set-cookie2", "cookie", "authorization", "authentication-info"],
  ...["proxy-authorization", "proxy-authenticate", "proxy-authentication-info"],
  ...["x-api-key", "x-auth-token", "x-subject-token", "x-amz-security-token"],
  ...["connection", "proxy-connection", "keep-alive", "te", "trailer", "upgrade", "alt-svc"],
]);

/** Returns the headers to send, without the credential or a range. Disables compression, whose length can leak a secret. */
export function buildRequestHeaders(callerHeaders: Headers): Headers {
  const headers: Headers = { "user-agent": USER_AGENT, "accept-encoding": "identity" };
  for (const name in callerHeaders) {
    if (!STRIPPED_REQUEST_HEADERS.has(name)) headers[name] = callerHeaders[name] as string;
  }
  return headers;
}

/** Returns the subset of `headers` that is forwarded to the target of a redirect. */
export function buildRedirectHeaders(headers: Headers): Headers {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => REDIRECT_HEADERS.includes(name)));
}

/** Returns the fields of `raw`, which has names and values alternately. */
export function decodeHeaderFields(raw: Buffer[]): HeaderField[] {
  const fields: HeaderField[] = [];
  for (let index = 0; index < raw.length; index += 2) {
    fields.push([(raw[index] as Buffer).toString("latin1"), raw[index + 1]?.toString("latin1") ?? ""]);
  }
  return fields;
}

/** Joins repeated `fields`. Omits `credentialHeader`, and all credential and hop-by-hop headers. */
export function parseResponseHeaders(fields: HeaderField[], credentialHeader: string | undefined): Headers {
  const headers: Headers = {};
  let hopByHop = "";
  for (const [fieldName, value] of fields) {
    const name = fieldName.toLowerCase();
    if (name === "connection" && value !== "keep-alive") hopByHop += `,${value}`;
    if (STRIPPED_RESPONSE_HEADERS.has(name) || name === credentialHeader) continue;
    headers[name] = Object.hasOwn(headers, name) ? `${headers[name]}, ${value}` : value;
  }
  if (hopByHop) {
    for (const name of parseHeaderList(hopByHop)) if (!name.endsWith("-encoding")) delete headers[name];
  }
  return headers;
}

/** Removes `transfer-encoding` from `headers`, and returns the compression codings of the body in the order applied. */
export function takeCodings(headers: Headers): { content: string[]; transfer: string[] } {
  const { "content-encoding": content, "transfer-encoding": transfer } = headers;
  if (transfer !== undefined) delete headers["transfer-encoding"];
  return {
    content: content === undefined ? [] : parseHeaderList(content).filter(isCompression),
    transfer:
      transfer === undefined ? [] : parseHeaderList(transfer).filter((coding) => !/^(identity|chunked)$/.test(coding)),
  };
}

/** Removes the headers that describe the encoded bytes, for a body that is delivered decoded. */
export function removeEncodingHeaders(headers: Headers): void {
  for (const name in headers) {
    if (name === "content-encoding" || name === "content-length" || isChecksumHeader(name)) delete headers[name];
  }
}

/** Lists `headers` with the order, letter case and repeats of `original`, except where a value has been changed or added. */
export function listHeaderFields(original: HeaderField[], headers: Headers): HeaderField[] {
  const listed = original.filter(([name]) => Object.hasOwn(headers, name.toLowerCase()));
  const isUnchanged = listed.every(([name, value]) => headers[name.toLowerCase()] === value);
  if (isUnchanged && listed.length === Object.keys(headers).length) return listed;
  const received = listed.map((field): HeaderField => [...field]);
  const fieldsByName = Map.groupBy(received, ([name]) => name.toLowerCase());
  const retained = new Set<HeaderField>();
  for (const [name, value] of Object.entries(headers)) {
    const fields = fieldsByName.get(name) ?? [];
    const [firstField] = fields;
    if (!firstField) {
      const addedField: HeaderField = [name, value];
      received.push(addedField);
      retained.add(addedField);
    } else if (fields.map((field) => field[1]).join(", ") === value) {
      for (const field of fields) retained.add(field);
    } else {
      firstField[1] = value;
      retained.add(firstField);
    }
  }
  return received.filter((field) => retained.has(field));
}

function parseHeaderList(value: string): string[] {
  return value.toLowerCase().replaceAll(/\s/g, "").split(",").filter(Boolean);
}
