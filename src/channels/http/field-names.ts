// The syntax of header and form field names, and how servers normalize them.
import { decodeOnce } from "./path.ts";

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
export const HEADER_VALUE = /^[\t -~\u0080-\u00ff]*$/;

/** Framing, hop-by-hop and routing headers: only the channel sets them. */
export const TRANSPORT_HEADER =
  /^(host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|content-length|expect|http2-settings|proxy(-.*)?|forwarded|x-forwarded-.*|x-host)$/;

/** Returns the field names in `form`, a query or form body, normalized as the laxest server parses them. */
export function listFieldNames(form: string): string[] {
  return form
    .split(/[&;]/)
    .map((pair) => normalizeFieldName(decodeOnce(pair.replace(/=.*/s, "").replaceAll("+", " "))));
}

/** PHP and Rack trim a name, stop at a NUL or a bracket, and read a dot as an underscore. */
export function normalizeFieldName(name: string): string {
  const stem = name.replace(/^[\s[\]]+/, "").split(/[[\]\0]/, 1)[0] ?? "";
  return normalizeHeaderName(stem.trim().replaceAll(".", "_"));
}

/** CGI-style servers read `_` in a header name as `-`. */
export function normalizeHeaderName(name: string): string {
  return name.toLowerCase().replaceAll("_", "-");
}
