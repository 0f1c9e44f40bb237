import { createByteSet } from "./escapes.ts";
import { CREDENTIAL_FIELDS } from "./fields.ts";
import { type Format, MAX_FORMAT_BYTES, matchRun, readPrefix, type Span } from "./format-matching.ts";
import type { Pattern } from "./matcher.ts";

export { type Format, MAX_FORMAT_BYTES, type Span };

const ALPHANUMERIC = createByteSet(/[A-Za-z0-9]/);
const URL_SAFE = createByteSet(/[\w-]/);
const DOTTED = createByteSet(/[\w.-]/);
const HEX = createByteSet(/[0-9a-f]/);
const KEY_BODY = createByteSet(/[A-Za-z0-9+/=\\:, \t\r\n-]/);
const DASH = 0x2d;

/** Token prefixes, the alphabet of the rest of the token, and its minimum length. */
const TOKENS: [prefixes: string[], alphabet: Uint8Array, minLength: number][] = [
  [["ghp_", "gho_", "ghu_", "ghr_", "npm_"], ALPHANUMERIC, 36],
  [["ghs_"], DOTTED, 36],
  [["github_pat_"], URL_SAFE, 60],
  [["glpat-", "gldt-", "glrt-", "glptt-"], DOTTED, 20],
  [["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxe-", "xapp-"], URL_SAFE, 24],
  [["sk_live_", "sk_test_", "rk_live_", "rk_test_", "ek_live_", "ek_test_", "whsec_"], ALPHANUMERIC, 24],
  [["sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "pypi-AgE"], URL_SAFE, 40],
  [["hvs.", "hvb."], URL_SAFE, 24],
  [["AIzaSy"], URL_SAFE, 33],
  [["ya29.", "dop_v1_", "lin_api_", "shpat_", "sntryu_", "dckr_pat_", "GOCSPX-"], DOTTED, 27],
  [["AGE-SECRET-KEY-1"], ALPHANUMERIC, 58],
];
const KEY_KINDS = ["", "RSA ", "EC ", "DSA ", "OPENSSH ", "ENCRYPTED "];

/** The markers of values that are masked although they are not stored. */
export const FORMATS: Pattern<Format>[] = [
  ...TOKENS.flatMap(([prefixes, alphabet, minLength]) =>
    prefixes.map((text) => ({ text, tag: createTokenFormat(alphabet, minLength) })),
  ),
  ...CREDENTIAL_FIELDS,
  { text: "_secret_", tag: matchStripeSecret },
  ...KEY_KINDS.map((kind) => ({ text: `BEGIN ${kind}PRIVATE KEY-----`, tag: matchPrivateKey })),
  { text: "BEGIN PGP PRIVATE KEY BLOCK-----", tag: matchPrivateKey },
  // An AWS Authorization header. A presigned URL spells it differently, and stays usable.
  { text: ", Signature=", tag: (bytes, { end }, isLast) => matchRun(bytes, end, HEX, 64, isLast) },
];

function createTokenFormat(alphabet: Uint8Array, minLength: number): Format {
  return (bytes, marker, isLast) => {
    // A prefix after an alphanumeric byte is a coincidence, as in base64, unless that byte ends an escape.
    if (!/(^|[^A-Za-z0-9]|\\[nrt]|%\w\w|\\u\w{4}|\[[\d;]*m)$/.test(readPrefix(bytes, marker, 8))) return undefined;
    const rest = matchRun(bytes, marker.end, alphabet, minLength, isLast);
    return typeof rest === "object" ? { start: marker.start, end: rest.end } : rest;
  };
}

/** The client secret of a Stripe intent or source, such as `pi_ID_secret_VALUE`. The id stays readable. */
function matchStripeSecret(bytes: Buffer, marker: Span, isLast: boolean): ReturnType<Format> {
  if (!/(pi|seti|src)_[A-Za-z0-9]{14,40}$/.test(readPrefix(bytes, marker, 48))) return undefined;
  return matchRun(bytes, marker.end, ALPHANUMERIC, 16, isLast);
}

function matchPrivateKey(bytes: Buffer, marker: Span, isLast: boolean): ReturnType<Format> {
  const limit = Math.min(bytes.length, marker.end + MAX_FORMAT_BYTES);
  let end = marker.end;
  while (end < limit && KEY_BODY[bytes[end] as number] && !(bytes[end] === DASH && bytes[end + 1] === DASH)) end++;
  if (end === bytes.length && !isLast) return "more";
  const body = bytes.toString("latin1", marker.end, end);
  if (!/[A-Za-z0-9+/\\]{40}/.test(body)) return undefined;
  const leadingSpace = /^(\s|\\{1,8}[rn]){0,64}/.exec(body)?.[0] ?? "";
  const trailingSpace = /(\s|\\+[rn]?)$/.exec(body.slice(-8))?.[0] ?? "";
  return { start: marker.end + leadingSpace.length, end: end - trailingSpace.length };
}
