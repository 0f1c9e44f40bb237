import { RE2JS } from "re2js";
import { createInvalidRequestError } from "../errors/errors.ts";
import type { ParamValue } from "../protocol/action.ts";
import { escapeInvisible } from "../system/text.ts";

/** A parameter's type, as the catalog and the host's allow-list write it. */
export type ParamSpec =
  | { enum: string[] }
  | { pattern: string; maxLength?: number }
  | { integer: { min: number; max: number } }
  | { boolean: true }
  | { artifact: true }
  | { text: { maxLength: number } };

export const PATTERN_MAX_LENGTH = 256;
export const PLACEHOLDER = /\{([A-Za-z_]\w*)\}/g;

const compiledPatterns = new WeakMap<ParamSpec, RE2JS>();

/** Returns the typed values, or throws if one is missing, unknown or outside its type. */
export function checkParams(
  specs: Record<string, ParamSpec>,
  input: Record<string, unknown>,
): Record<string, ParamValue> {
  const names = Object.keys(specs);
  const unknown = Object.keys(input).find((name) => !names.includes(name));
  if (unknown !== undefined) {
    const hint = names.length > 0 ? `Its parameters are: ${names.join(", ")}.` : "It takes no parameters.";
    const message = `The operation has no parameter ${escapeInvisible(unknown.slice(0, 64))}.`;
    throw createInvalidRequestError(message, hint);
  }
  const entries = Object.entries(specs).map(([name, spec]): [string, ParamValue] => {
    const value = Object.hasOwn(input, name) ? parseParamValue(spec, input[name]) : undefined;
    if (value !== undefined) return [name, value];
    const message = `${name} must be ${describeParam(spec)}.`;
    throw createInvalidRequestError(message, `Correct ${name} and retry.`);
  });
  return Object.fromEntries(entries);
}

export function describeParam(spec: ParamSpec): string {
  if ("enum" in spec) return `one of: ${spec.enum.join(", ")}`;
  if ("integer" in spec) return `an integer from ${spec.integer.min} to ${spec.integer.max}`;
  if ("boolean" in spec) return "true or false";
  if ("artifact" in spec) return "a SHA-256 digest in 64 lower-case hex digits";
  if ("text" in spec) return `text of at most ${spec.text.maxLength} characters`;
  const length = spec.maxLength ?? PATTERN_MAX_LENGTH;
  return `1 to ${length} visible characters that match ${spec.pattern}, with no leading - and no . or .. segment`;
}

export function isPattern(pattern: string): boolean {
  try {
    RE2JS.compile(pattern);
    return true;
  } catch {
    return false;
  }
}

export function listPlaceholders(template: string): string[] {
  return [...template.matchAll(PLACEHOLDER)].map(([, name = ""]) => name);
}

/** Replaces each `{name}` once: a value is never searched for further placeholders. */
export function fillTemplate(
  template: string,
  values: Record<string, ParamValue>,
  encode: (value: ParamValue) => string = String,
): string {
  return template.replace(PLACEHOLDER, (placeholder, name: string) =>
    Object.hasOwn(values, name) ? encode(values[name] ?? "") : placeholder,
  );
}

/** Returns whether `value` is nonempty and has no leading `-`, no `.` or `..` segment and no invisible character. */
export function isInert(value: string): boolean {
  const hasDotSegment = value.split(/[/\\]/).some((segment) => segment === "." || segment === "..");
  return value !== "" && !value.startsWith("-") && !hasDotSegment && escapeInvisible(value) === value;
}

function parseParamValue(spec: ParamSpec, input: unknown): ParamValue | undefined {
  if (typeof input !== "string" && typeof input !== "number" && typeof input !== "boolean") return undefined;
  const text = String(input);
  if ("enum" in spec) return spec.enum.includes(text) ? text : undefined;
  if ("boolean" in spec) return text === "true" || text === "false" ? text === "true" : undefined;
  if ("artifact" in spec) return /^[0-9a-f]{64}$/.test(text) ? text : undefined;
  if ("text" in spec) return text.length <= spec.text.maxLength ? text : undefined;
  if ("integer" in spec) {
    const number = /^(0|-?[1-9]\d{0,14})$/.test(text) ? Number(text) : Number.NaN;
    return number >= spec.integer.min && number <= spec.integer.max ? number : undefined;
  }
  if (text.length > (spec.maxLength ?? PATTERN_MAX_LENGTH) || !isInert(text)) return undefined;
  const pattern = compiledPatterns.get(spec) ?? RE2JS.compile(spec.pattern);
  compiledPatterns.set(spec, pattern);
  return pattern.matches(text) ? text : undefined;
}
