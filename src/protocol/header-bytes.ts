import { isUtf8 } from "node:buffer";
import type { Headers } from "./call.ts";

// On the agent socket, as in Node's HTTP modules, a header value is a string with one character per byte.

const NON_ASCII = /[^\p{ASCII}]/u;

export function encodeHeaderValue(text: string): string {
  return Buffer.from(text).toString("latin1");
}

/** A value that is not a string is left for the daemon to convert or refuse. */
export function encodeHeaders(headers: Headers): Headers {
  const entries = Object.entries(headers);
  return Object.fromEntries(
    entries.map(([name, text]) => [name, typeof text === "string" ? encodeHeaderValue(text) : text]),
  );
}

/** Decodes each value as UTF-8 if it is valid UTF-8, and otherwise as Latin-1. */
export function decodeHeaders(headers: Headers): Headers {
  if (!NON_ASCII.test(Object.values(headers).join())) return headers;
  const decodeValue = (value: string): string => {
    const bytes = Buffer.from(value, "latin1");
    return isUtf8(bytes) ? bytes.toString() : value;
  };
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, decodeValue(value)]));
}
