import { findAnchor } from "./anchor.ts";
import { isMaskable, MIN_MASKED_LENGTH } from "./maskable.ts";
import type { Pattern } from "./matcher.ts";
import { MAX_SPAN_BYTES } from "./secret-index.ts";
import { isSetting } from "./settings.ts";

export { MIN_MASKED_LENGTH };

/** A longer value is split into overlapping blocks, so that each pattern fits in the tail of a stream. */
const BLOCK_BYTES = 512;
const BLOCK_OVERLAP = 16;
const MAX_DOCUMENT_DEPTH = 32;
/** In a JSON secret, a field whose name is neither public nor sensitive is sensitive from this length on. */
const MIN_UNNAMED_LENGTH = 16;
/** A shorter line of a PEM block is its last, and may hold only a comment. */
const MIN_PEM_LINE = 60;
/** The length from which a line of a multi-line value is a component. */
const MIN_LINE_LENGTH = 16;

/** An access key's id and its secret, stored as one value. */
export const AWS_KEY_PAIR = /^([A-Z0-9]{16,128}):([^\s:]+)$/;

/** How a form and quoted-printable write white space, and how SQL, CSV and shells write a quote inside quotes. */
const SUBSTITUTIONS = [
  [" ", "+"],
  [" ", "=20"],
  ["\t", "=09"],
  ["'", "''"],
  ['"', '""'],
  ["'", "'\\''"],
  ["'", `'"'"'`],
] as const;

const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END /gs;
const PUBLIC_FIELD = /(type|ur[il]|endpoint|domain|host|region|email|scopes?|name|(project|client|tenant)_?id)$/i;
const SENSITIVE_FIELD = /secret|key|token|pass|pwd|credential|auth|private/i;

/** A byte string, and the Latin-1 texts that encode it. */
interface EncodedBlock {
  source: Buffer;
  texts: string[];
}

/** Returns a pattern with `tag` for each byte string that reveals `value`. `Matcher` handles escapes. */
export function listPatterns<Tag>(value: string, tag: Tag): Pattern<Tag>[] {
  const patterns = new Map<string, Pattern<Tag>>();
  for (const { source, texts } of listBlocks(value.trim(), 0)) {
    const anchors = new Map<number, number>();
    for (const text of texts) {
      if (text.length < MIN_MASKED_LENGTH) continue;
      const spanLength = Math.ceil((MAX_SPAN_BYTES * source.length) / text.length);
      const anchor = anchors.getOrInsertComputed(spanLength, () => findAnchor(source, spanLength));
      patterns.set(text, { text, anchor, tag });
    }
  }
  return [...patterns.values()];
}

function listBlocks(value: string, depth: number): EncodedBlock[] {
  if (!isMaskable(value)) return [];
  const listNestedBlocks = (component: string): EncodedBlock[] =>
    depth < MAX_DOCUMENT_DEPTH ? listBlocks(component, depth + 1) : [];
  const encoded = splitIntoBlocks(Buffer.from(value)).map(encodeBlock);
  const components = [...listPemBlocks(value), ...listJsonValues(value).flatMap(listNestedBlocks)];
  // A document's braces and PEM boundaries stay readable, so only its encoded copies are masked whole.
  if (components.length > 0) return [...components, ...encoded];
  const plain = listSpellings(value).flatMap(splitIntoBlocks).map(createPlainBlock);
  const credential = findEmbeddedCredential(value);
  const otherComponents = [...(credential ? [credential] : []), ...listSubstantialLines(value)];
  return [...plain, ...encoded, ...otherComponents.flatMap(listNestedBlocks)];
}

/**
 * Returns the lines of a multi-line `value` that are masked alone. Comments, section headers and settings such as
 * `region = eu-central-1` are left out, because they also occur in ordinary data.
 */
function listSubstantialLines(value: string): string[] {
  const lines = value.split(/[\r\n]+/).map((line) => line.trim());
  if (lines.length === 1) return [];
  return lines.filter((line) => {
    if (line.length < MIN_LINE_LENGTH || /^(#\s|\[.*\]$|-----)/.test(line)) return false;
    const [, name, setting] = /^(?:export |- )?"?([\w.-]+)"?(?: *= *(?!=)|: +|:$)(.*)$/.exec(line) ?? [];
    if (name === undefined || setting === undefined || (setting === "" && line.endsWith("="))) return true;
    return setting !== "" && !isSetting(name, setting);
  });
}

function listSpellings(value: string): Buffer[] {
  const utf8 = Buffer.from(value);
  const utf16 = Buffer.from(value, "utf16le");
  const substituted = SUBSTITUTIONS.filter(([character]) => value.includes(character));
  const common = [utf8, ...substituted.map(([character, text]) => Buffer.from(value.replaceAll(character, text)))];
  // The "Q" encoding of mail headers escapes punctuation, often with two decimal digits.
  if (/[!-)@`]/.test(value)) {
    common.push(Buffer.from(value.replace(/[ -)@`]/g, (character) => `=${Buffer.from(character).toString("hex")}`)));
  }
  // Without its last zero, little-endian ASCII also matches inside big-endian text.
  if (utf8.length === value.length) return [...common, utf16.subarray(0, -1)];
  const mojibake = Buffer.from(utf8.toString("latin1"));
  return [...common, utf16, Buffer.from(utf16).swap16(), Buffer.from(value, "latin1"), mojibake];
}

function createPlainBlock(source: Buffer): EncodedBlock {
  return { source, texts: [source.toString("latin1")] };
}

function encodeBlock(bytes: Buffer): EncodedBlock {
  const hex = bytes.toString("hex");
  const base64 = encodeAtEachAlignment(bytes, "base64");
  // The base64 of base64 text contains neither `+` nor `/`, so it needs no base64url variant.
  const nested = base64.flatMap((text) => encodeAtEachAlignment(Buffer.from(text), "base64"));
  const texts = [hex, hex.toUpperCase(), ...base64, ...encodeAtEachAlignment(bytes, "base64url"), ...nested];
  return { source: bytes, texts };
}

function encodeAtEachAlignment(bytes: Buffer, encoding: "base64" | "base64url"): string[] {
  return [0, 1, 2].map((shift) => {
    const shifted = Buffer.concat([Buffer.alloc(shift), bytes]);
    // The characters at either end also depend on the neighbouring bytes.
    return shifted.toString(encoding).slice(Math.ceil((shift * 4) / 3), Math.floor((shifted.length * 4) / 3));
  });
}

function splitIntoBlocks(bytes: Buffer): Buffer[] {
  const blocks = [];
  for (let start = 0; start + BLOCK_BYTES < bytes.length; start += BLOCK_BYTES - BLOCK_OVERLAP) {
    blocks.push(bytes.subarray(start, start + BLOCK_BYTES));
  }
  return [...blocks, bytes.subarray(-BLOCK_BYTES)].map(trimPartialEscapes.bind(null, blocks.length));
}

/** Trims an escape that a boundary between blocks splits, because it would change the block's canonical form. */
function trimPartialEscapes(lastIndex: number, block: Buffer, index: number): Buffer {
  if (index === lastIndex) return block;
  const partialEscape = /[%&\\][#\w]{0,7}$/.exec(block.toString("latin1", BLOCK_BYTES - 8));
  return block.subarray(0, BLOCK_BYTES - (partialEscape?.[0].length ?? 0));
}

function listPemBlocks(value: string): EncodedBlock[] {
  if (value.startsWith("{")) return [];
  return [...value.matchAll(PEM_BLOCK)].flatMap(([, kind, body = ""]) => {
    const lines = body.split(/\s+|\\[rn]/).filter((line) => /^[A-Za-z0-9+/=]+$/.test(line));
    const der = splitIntoBlocks(Buffer.from(lines.join(""), "base64"));
    // Every OpenSSH key of one type starts with the same line.
    const uniqueLines = lines.slice(kind === "OPENSSH PRIVATE KEY" ? 1 : 0);
    const fullLines = uniqueLines.filter((line) => line.length >= MIN_PEM_LINE && line.length <= BLOCK_BYTES);
    return [...[...fullLines.map((line) => Buffer.from(line)), ...der].map(createPlainBlock), ...der.map(encodeBlock)];
  });
}

function listJsonValues(value: string): string[] {
  if (!/^[{[]/.test(value)) return [];
  const values: string[] = [];
  try {
    JSON.parse(value, (name, field: unknown) => {
      const text = typeof field === "string" ? field.trim() : "";
      if (isSensitive(name, text)) values.push(text);
      return field;
    });
  } catch {
    return [];
  }
  return values;
}

function isSensitive(name: string, text: string): boolean {
  if (findEmbeddedCredential(text) || /webhook/i.test(name)) return true;
  if (PUBLIC_FIELD.test(name)) return false;
  return SENSITIVE_FIELD.test(name) || text.length >= MIN_UNNAMED_LENGTH;
}

/** Returns the password in a URL, the token after an auth scheme or the secret after its id. */
function findEmbeddedCredential(value: string): string | undefined {
  const match = /^(?:[a-z][a-z0-9+]*:\/\/[^:/@]*:([^/]+)@|(?:bearer|basic|token) +(\S+)$)/i.exec(value);
  return match?.[1] ?? match?.[2] ?? AWS_KEY_PAIR.exec(value)?.[2];
}
