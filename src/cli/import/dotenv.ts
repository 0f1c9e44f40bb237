import { Secret } from "../../crypto/secret.ts";
import { SealpostError } from "../../errors/errors.ts";
import { formatLiteralWarning, type ParsedSource, REFERENCE, type Variable } from "./parsed-source.ts";

const MAX_LENGTH = 2 * 1024 * 1024;
const ASSIGNMENT = /^\s*(?:export\s+)?([A-Za-z_][\w.-]*)\s*=/;
const QUOTED = /[^\S\n]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|`([^`]*)`)[^\S\n]*(?:#[^\n]*)?(?=\n|$)/sy;
const BLANK_OR_COMMENT = /^\s*(#|$)/;
/** The last line of a key, such as `AgMBAAE=`, has the form of an assignment. */
const BASE64 = /^\s*[\w+/-]+=*["'`]?\s*$/;

/** A value or its parse error, and the number of additional lines that it spans. */
type ParsedValue = ({ value: string } | { error: string }) & { extraLines: number };

/**
 * Parses `source` as the dotenv package does, without expansion. A line that dotenv drops silently, or that shells
 * parse differently, is reported as an error and yields no value.
 */
export function readDotenv(source: string): ParsedSource {
  if (source.length > MAX_LENGTH) {
    throw new SealpostError("too_large", "The file is larger than 2 MiB.", "Check that it is a .env file.");
  }
  const text = source.replace(/\r\n?/g, "\n");
  const variables = new Map<string, Variable>();
  const warnings: string[] = [];
  const errorMessages: string[] = [];
  let nextOffset = 0;
  let linesToSkip = 0;
  let mayBeInPemBlock = false;

  for (const [index, line] of text.split("\n").entries()) {
    const offset = nextOffset;
    nextOffset += line.length + 1;
    if (linesToSkip-- > 0 || BLANK_OR_COMMENT.test(line)) continue;

    const location = `line ${index + 1}`;
    const [start, name] = ASSIGNMENT.exec(line) ?? [];
    if (start === undefined || name === undefined || (mayBeInPemBlock && BASE64.test(line))) {
      errorMessages.push(`Line ${index + 1} is not NAME=value. Put a value of several lines in quotes.`);
      mayBeInPemBlock = true;
      continue;
    }

    const rest = line.slice(start.length);
    const parsed = /^\s*["'`]/.test(rest) ? readQuoted(text, offset + start.length) : readUnquoted(rest);
    linesToSkip = parsed.extraLines;
    mayBeInPemBlock = "error" in parsed && rest.includes("-----BEGIN");

    const previous = variables.get(name);
    variables.delete(name);
    if (previous)
      warnings.push(`${name} is set on ${previous.location} and again on ${location}. The last one counts.`);

    if ("error" in parsed) {
      errorMessages.push(`${name} (${location}) ${parsed.error}`);
    } else if (parsed.value === "") {
      warnings.push(`${name} (${location}) is empty, so there is nothing to store.`);
    } else {
      if (REFERENCE.test(parsed.value)) warnings.push(formatLiteralWarning(name, location));
      variables.set(name, { name, value: new Secret(parsed.value), location });
    }
  }
  return { variables: [...variables.values()], warnings, problems: errorMessages };
}

function readQuoted(text: string, offset: number): ParsedValue {
  QUOTED.lastIndex = offset;
  const match = QUOTED.exec(text);
  if (!match) return { error: "has a quote that is not closed, or text after the closing quote.", extraLines: 0 };

  const [matchedText, double, single, backtick] = match;
  const extraLines = matchedText.split("\n").length - 1;
  if (double === undefined) return { value: single ?? backtick ?? "", extraLines };
  if (/\\["\\$`t\n]/.test(double)) {
    const error =
      "is ambiguous: some programs keep its backslash and others drop it. Put the exact value in single quotes.";
    return { error, extraLines };
  }
  return { value: double.replaceAll("\\n", "\n").replaceAll("\\r", "\r"), extraLines };
}

function readUnquoted(rest: string): ParsedValue {
  const comment = rest.search(/\s#/);
  const value = (comment < 0 ? rest : rest.slice(0, comment)).trim();
  const error = validateUnquotedValue(value);
  return error ? { error, extraLines: 0 } : { value, extraLines: 0 };
}

function validateUnquotedValue(value: string): string | undefined {
  if (value.includes("#")) {
    return "is ambiguous: its # may be part of the value or start a comment. Quote the value, or put a space before the #.";
  }
  if (/^[“”‘’„]/.test(value)) return "starts with a typographic quote. Use straight quotes.";
  const isUnterminatedPem = value.startsWith("-----BEGIN") && !value.includes("-----END");
  if (isUnterminatedPem || /^[{[]$|\\$/.test(value))
    return "seems to continue on the next line. Put the whole value in quotes.";
  return undefined;
}
