import { BACKSLASH, createByteSet } from "./escapes.ts";
import { type Format, MAX_FORMAT_BYTES, matchRun, readPrefix, type Span } from "./format-matching.ts";
import type { Pattern } from "./matcher.ts";
import { MIN_MASKED_LENGTH } from "./patterns.ts";

/**
 * What a field's name implies. A `credential` field holds one unless its value is prose, an `oauth` field does so even
 * inside a URL, and an `ambiguous` field only if its value looks random.
 */
type FieldKind = "oauth" | "credential" | "ambiguous";

/** Each name is also matched in camel case and Pascal case. */
const FIELD_NAMES: Record<FieldKind, string[]> = {
  oauth: ["access_token", "refresh_token", "id_token", "client_secret"],
  credential: [
    ...["secret_access_key", "session_token", "security_token", "aws_secret_access_key", "aws_session_token"],
    ...["authorization_token", "auth_token", "bearer_token", "api_token", "private_token", "runners_token"],
    ...["temp_clone_token", "root_password", "private_key_data", "secret_text", "integration_key"],
  ],
  ambiguous: ["token", "password", "api_key", "secret_key", "routing_key"],
};
/** The limit on the quotes, colon and white space between a field's name and its value. */
const MAX_SEPARATOR_BYTES = 64;
/** A stream retains at least this much before a marker. */
const PREFIX_BYTES = 48;
const MIN_RANDOM_LENGTH = 16;
const QUOTE = 0x22;

const FORM_VALUE = createByteSet(/[\w.~+/=%|!*-]/);
const JSON_VALUE = createByteSet(/[^"\p{Cc}]|[\x7f-\xff]/u);
const BARE_VALUE = createByteSet(/[\w.~+/=%|!:-]/);
const XML_VALUE = createByteSet(/[!-;=-~]/);

/** The text before a field of an object or element that describes pagination, in JSON, YAML or XML. */
const PAGINATION_PARENT = /(pag(e|ing|ination)|cursor|next|continuation)\w*(\\*"\s*:\s*\{[^{}]*|:\s+|>\s*<)$/i;
/** Words, non-ASCII text or a template's placeholder, as in a translation or configuration file. */
const PROSE = /[^!-~]|\\u(?!00[2-7])|^[A-Z][a-z]{2,23}([-'][A-Za-z][a-z]*)*[.:]?$|^(\$?\{.*\}|<.*>)$/;
const AUTH_SCHEME = /^(Bearer|Basic) (?=\S{16})/;
/** A property path in source code, a URL or file path, or a blockchain address. */
const REFERENCE = /^([a-z_]\w{0,23}(\.[a-z_]\w{0,23})+$|https?:|\/[a-z]+\/|0x[0-9a-f]{40}$)/i;

/** The fields in which APIs return credentials, in JSON, YAML, XML and forms. */
export const CREDENTIAL_FIELDS: Pattern<Format>[] = [
  ...(Object.keys(FIELD_NAMES) as FieldKind[]).flatMap((kind) =>
    FIELD_NAMES[kind].flatMap(listSpellings).map((text) => ({ text, tag: createFieldFormat(kind) })),
  ),
  // Vault's login response. In other spellings this is an AWS idempotency key.
  { text: "client_token", tag: createFieldFormat("ambiguous") },
];

function listSpellings(snakeCase: string): string[] {
  const camelCase = snakeCase.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return [...new Set([snakeCase, camelCase, camelCase.charAt(0).toUpperCase() + camelCase.slice(1)])];
}

function createFieldFormat(kind: FieldKind): Format {
  return (bytes, marker, isLast) => {
    const prefix = readPrefix(bytes, marker, PREFIX_BYTES);
    const value = locateValue(bytes, marker, prefix, kind, isLast);
    if (typeof value !== "object") return value;
    const text = bytes.toString("latin1", value.start, value.end).replace(AUTH_SCHEME, "");
    if (PROSE.test(text)) return undefined;
    // Source code has unquoted fields of the same names.
    if (kind !== "ambiguous" && !value.mayBeCode) return value;
    return isRandomText(text) && !(kind === "ambiguous" && PAGINATION_PARENT.test(prefix)) ? value : undefined;
  };
}

/** Returns the value of the field whose name is at `marker`, or undefined if that name is not a field's. */
function locateValue(
  bytes: Buffer,
  marker: Span,
  prefix: string,
  kind: FieldKind,
  isLast: boolean,
): (Span & { mayBeCode?: boolean }) | "more" | undefined {
  const suffix = bytes.toString("latin1", marker.end, marker.end + MAX_SEPARATOR_BYTES);
  const isIncomplete = suffix.length < MAX_SEPARATOR_BYTES && /^(\\*("\s*(:\s*\\*)?)?|: *|>\s*)$/.test(suffix);
  if (isIncomplete) return isLast ? undefined : "more";
  const matchValue = (separator: string, alphabet: Uint8Array): ReturnType<Format> =>
    matchRun(bytes, marker.end + separator.length, alphabet, MIN_MASKED_LENGTH, isLast);

  if (suffix.startsWith("=")) return isFormField(prefix, kind) ? matchValue("=", FORM_VALUE) : undefined;
  const [xmlSeparator] = /^>\s*/.exec(suffix) ?? [];
  if (xmlSeparator) return /<(\w+:)?$/.test(prefix) ? matchValue(xmlSeparator, XML_VALUE) : undefined;
  const [yamlSeparator, quote] = /^: +(["']?)/.exec(suffix) ?? [];
  if (yamlSeparator) {
    const value = /(^|\n|\\n) *(- +)?$/.test(prefix) ? matchValue(yamlSeparator, BARE_VALUE) : undefined;
    return typeof value === "object" ? { ...value, mayBeCode: quote === "" || bytes[value.end] === 0x20 } : value;
  }
  const [jsonSeparator, backslashes = ""] = /^(\\*)"\s*:\s*\1"/.exec(suffix) ?? [];
  if (!jsonSeparator || !prefix.endsWith('"')) return undefined;
  return matchJsonString(bytes, marker.end + jsonSeparator.length, backslashes.length, isLast);
}

/** In a URL only OAuth fields count: `token` there is a cursor, or part of a signed link that a client must follow. */
function isFormField(prefix: string, kind: FieldKind): boolean {
  if (kind === "oauth") return /(^|[&?#"\n]|&amp;|\\u0026)$/.test(prefix);
  return (prefix.length < PREFIX_BYTES ? /(^|\n)([\w=&%.+-]+&)?$/ : /\n([\w=&%.+-]+&)?$/).test(prefix);
}

function isRandomText(text: string): boolean {
  if (text.length < MIN_RANDOM_LENGTH || REFERENCE.test(text)) return false;
  const capitalCount = text.replace(/[^A-Z]/g, "").length;
  return /\d.*\d/.test(text) || (capitalCount * 4 >= text.length && !/^[A-Z]+(_[A-Z\d]+)+$/.test(text));
}

/** `nesting` is the number of backslashes before each quote, for JSON that is itself inside a JSON string. */
function matchJsonString(bytes: Buffer, start: number, nesting: number, isLast: boolean): ReturnType<Format> {
  const limit = Math.min(bytes.length, start + MAX_FORMAT_BYTES);
  let end = start;
  let backslashes = 0;
  for (; end < limit; end++) {
    const byte = bytes[end] as number;
    const escaped = byte === QUOTE && backslashes % (2 * nesting + 2) > nesting;
    if (!JSON_VALUE[byte] && !escaped) break;
    backslashes = byte === BACKSLASH ? backslashes + 1 : 0;
  }
  if (end === bytes.length && !isLast) return "more";
  end -= Math.min(nesting, backslashes);
  return end - start >= MIN_MASKED_LENGTH ? { start, end } : undefined;
}
