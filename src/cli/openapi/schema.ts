import { createInvalidRequestError, type SealpostError } from "../../errors/errors.ts";
import type { ParamSpec } from "../../host-protocol/params.ts";
import { isPattern } from "../../host-protocol/params.ts";
import { asList, asObject, isObject } from "../../system/json.ts";

export type SchemaNode = Record<string, unknown>;

const MAX_DEPTH = 16;
/** The default for a string schema without `maxLength`. */
const TEXT_MAX_LENGTH = 10_000;
const ANY_SEGMENT = "[^/]+";
const ANY_VALUE = ".+";
/** The maximum magnitude of an integer parameter. */
const INTEGER_LIMIT = 999_999_999_999_999;

/** Creates the error for an operation that a catalog cannot express. The import reports it and continues. */
export function createUnsupportedError(reason: string): SealpostError {
  return createInvalidRequestError(reason, "Write this operation into the catalog by hand.");
}

/** Follows `$ref` within the document. No other file or address is ever opened. */
export function resolveReference(document: SchemaNode, value: unknown): SchemaNode {
  let node = asObject(value);
  for (let depth = 0; typeof node.$ref === "string"; depth++) {
    const { $ref, ...siblings } = node;
    if (!$ref.startsWith("#/")) throw createUnsupportedError(`it refers to another file, ${$ref}`);
    const keys = $ref.slice(2).split("/").map(unescapeKey);
    const target = keys.reduce((parent: unknown, key) => (parent as SchemaNode | undefined)?.[key], document);
    if (!isObject(target) || depth > MAX_DEPTH) throw createUnsupportedError(`${$ref} cannot be resolved`);
    node = { ...target, ...siblings };
  }
  return node;
}

function unescapeKey(key: string): string {
  return key.replace(/%7B/gi, "{").replace(/%7D/gi, "}").replaceAll("~1", "/").replaceAll("~0", "~");
}

/**
 * Returns the schema with `allOf` merged. From `oneOf` and `anyOf` it selects the first alternative that is neither an
 * array nor null.
 */
export function flattenSchema(document: SchemaNode, value: unknown, seen = new Set<unknown>()): SchemaNode {
  const identity = asObject(value).$ref ?? value;
  if (seen.has(identity)) return {};
  seen.add(identity);
  const { allOf, oneOf, anyOf, ...ownKeywords } = resolveReference(document, value);
  const isUsable = (item: unknown): boolean =>
    !["array", "null"].includes(String(resolveReference(document, item).type));
  const choices = asList(oneOf ?? anyOf).filter(isUsable);
  const parts = [...asList(allOf), ...choices.slice(0, 1)];
  const schemas = [...parts.map((part) => flattenSchema(document, part, seen)), ownKeywords];
  return Object.assign({}, ...schemas, {
    properties: Object.assign({}, ...schemas.map((schema) => asObject(schema.properties))),
    required: schemas.flatMap((schema) => asList(schema.required)),
  });
}

export function getSchemaType(schema: SchemaNode): string {
  const declared = Array.isArray(schema.type) ? schema.type.find((type) => type !== "null") : schema.type;
  if (typeof declared === "string") return declared;
  if (Object.keys(asObject(schema.properties)).length > 0) return "object";
  return typeof asList(schema.enum)[0] === "string" ? "string" : "value of no stated type";
}

/** The parameter type for a flattened schema, or undefined if there is none. */
export function toParamSpec(schema: SchemaNode, location: "path" | "query" | "header" | "json"): ParamSpec | undefined {
  const type = getSchemaType(schema);
  const choices = ("const" in schema ? [schema.const] : asList(schema.enum)).filter((choice) => choice !== null);
  // YAML may write an integer as `0x10`, which a service would not parse.
  if (
    choices.length > 0 &&
    type === "integer" &&
    location !== "json" &&
    choices.map(Number).every(Number.isSafeInteger)
  ) {
    return { enum: choices.map((choice) => String(Number(choice))) };
  }
  // A catalog enum is always a string, which would change the type in a JSON body.
  if (choices.length > 0 && (type === "string" || location !== "json")) return { enum: choices.map(String) };
  if (type === "boolean") return { boolean: true };
  if (type === "integer") return { integer: getIntegerRange(schema, choices.map(Number)) };
  if (type === "number" && location !== "json") return { pattern: "[0-9]+(\\.[0-9]+)?" };
  if (type !== "string" || schema.format === "binary") return undefined;

  const maxLength = typeof schema.maxLength === "number" ? Math.min(schema.maxLength, TEXT_MAX_LENGTH) : undefined;
  const pattern = toAnchoredPattern(schema.pattern);
  if (location === "json" && !pattern) return { text: { maxLength: maxLength ?? TEXT_MAX_LENGTH } };
  return { pattern: pattern ?? (location === "path" ? ANY_SEGMENT : ANY_VALUE), ...(maxLength && { maxLength }) };
}

function getIntegerRange(schema: SchemaNode, choices: number[]): { min: number; max: number } {
  if (choices.length > 0) return { min: Math.min(...choices), max: Math.max(...choices) };
  const limit = schema.format === "int32" ? 2 ** 31 - 1 : INTEGER_LIMIT;
  const getBound = (inclusive: unknown, exclusive: unknown, sign: number): number => {
    if (typeof exclusive === "number") return Math.min(limit, Math.ceil(sign * exclusive) - 1);
    if (typeof inclusive !== "number") return limit;
    return Math.min(limit, exclusive === true ? Math.ceil(sign * inclusive) - 1 : Math.floor(sign * inclusive));
  };
  return {
    min: 0 - getBound(schema.minimum, schema.exclusiveMinimum, -1),
    max: getBound(schema.maximum, schema.exclusiveMaximum, 1),
  };
}

/** A description's pattern may match any part of a value; a catalog's matches the whole. */
function toAnchoredPattern(pattern: unknown): string | undefined {
  if (typeof pattern !== "string" || !isPattern(pattern)) return undefined;
  const anchored = pattern.startsWith("^") && pattern.endsWith("$");
  return anchored ? pattern : `.*(?:${pattern}).*`;
}
