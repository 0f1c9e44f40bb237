import type { Headers, OutputTarget } from "../../protocol/call.ts";
import type { MaskingMode } from "../../redact/content.ts";

/** JSON, YAML, XML, form encoding and event streams, with their suffixed and vendor forms. */
const API_TYPE = /[/+.-]((nd)?jsonl?|ya?ml|xml)($|[+.-])|^application\/x-www-form-urlencoded$|^text\/event-stream$/;
/** Types that are binary even where a prefix or a range of the content looks like text. */
const BINARY_TYPE = /^(audio|video|font|image)\/|[/+.-](zip|gzip|tar|zstd|xz|bzip2|pdf|wasm|java-archive)$/;
/** Documents whose type has an API suffix. An Office type contains `openxmlformats`, which `API_TYPE` does not match. */
const DOCUMENT_TYPE = /^image\/svg\+xml$/;

export function getMediaType(headers: Headers): string {
  return (headers["content-type"] ?? "")
    .replace(/[;,].*/s, "")
    .trim()
    .toLowerCase();
}

/** Classifies a response as an API response or a file, from `method` and the response's `headers` alone. */
export function selectMaskingMode(
  method: string,
  headers: Headers,
  output: OutputTarget,
  redact: "stored-only" | undefined,
): MaskingMode {
  const type = getMediaType(headers);
  const formats = redact !== "stored-only";
  const isDocument = DOCUMENT_TYPE.test(type);
  const isAttachment = /^\s*attachment\b/i.test(headers["content-disposition"] ?? "");
  const isApiType = type === "" || API_TYPE.test(type) || (method !== "GET" && type.startsWith("text/"));
  if (isApiType && !isAttachment && !isDocument) return { formats, content: "text" };
  if (output === "inline") return { formats, content: "file" };
  return { formats: false, content: BINARY_TYPE.test(type) && !isDocument ? "binary" : "file" };
}
