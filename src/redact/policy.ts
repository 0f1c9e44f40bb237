import { Secret } from "../crypto/secret.ts";
import { type ErrorDetails, SealpostError } from "../errors/errors.ts";

/** Selects the fields of a JSON response that an operation returns. A field is a dotted path, applied to each element of an array. */
export interface ResponsePolicy {
  pick?: string[];
  hide?: string[];
  /** Maps a field to the name of the secret that stores it. */
  capture?: Record<string, string>;
}

export const MAX_RESPONSE_DEPTH = 256;

/** The fields of a failed response that `pick` also admits, so that the agent learns the cause. */
const ERROR_FIELDS = ["message", "error_description", "error_code", "code", "title", "detail", "type"];
const ERROR_CONTAINERS = ["error", "errors"];

export interface FilteredResponse {
  body: Buffer;
  /** Maps the name of a secret to its new value. */
  captured: Map<string, Secret>;
  /** Set if only some fields were captured. Store `captured`, and then fail the call with this error. */
  error?: ErrorDetails;
}

type JsonObject = Record<string, unknown>;
type Path = string[];

/** TypeScript does not declare these yet. */
const { rawJSON, isRawJSON } = JSON as unknown as { rawJSON(text: string): object; isRawJSON(value: unknown): boolean };

/**
 * Applies `policy` to a whole `body`, before masking. Captured fields are removed from the body. A `status` of 300 or
 * more captures nothing, and its body is replaced with a note if it is not JSON.
 * Throws `outcome_unknown` if a successful response is not JSON or has none of the fields to capture.
 */
export function applyPolicy(policy: ResponsePolicy, status: number, body: Buffer): FilteredResponse {
  const captures = Object.entries(policy.capture ?? {});
  const captured = new Map<string, Secret>();
  const isFailure = status >= 300;
  if (body.length === 0 && (isFailure || captures.length === 0)) return { body, captured };

  const document = parseDocument(body);
  if (document === undefined) {
    if (isFailure) return { body: Buffer.from('{"withheld":"The response is not JSON."}'), captured };
    throw createWithheldError(status, `is not JSON, or is nested deeper than ${MAX_RESPONSE_DEPTH} levels`);
  }
  const missingFields = [];
  for (const [field, name] of isFailure ? [] : captures) {
    const values = getValues(document, parsePath(field));
    const [value] = values;
    if (values.length !== 1 || value === null || value === "") missingFields.push(`"${field}"`);
    else captured.set(name, new Secret(typeof value === "string" ? value : JSON.stringify(value)));
  }
  if (missingFields.length > 0) {
    // The body is withheld, because a missing credential may be in it under another name.
    const reason = `does not hold exactly one value at ${missingFields.join(", ")} to capture`;
    const error = createWithheldError(status, reason, [...captured.keys()]);
    if (captured.size === 0) throw error;
    return { body: Buffer.alloc(0), captured, error: error.toJSON() };
  }
  const hiddenFields = [...(policy.hide ?? []), ...captures.map(([field]) => field)];
  for (const field of hiddenFields) deleteField(document, parsePath(field));
  const pickedPaths = policy.pick && [...policy.pick.map(parsePath), ...(isFailure ? listErrorPaths(document) : [])];
  const output = pickedPaths ? (pickFields(document, pickedPaths) ?? null) : document;
  return { body: Buffer.from(JSON.stringify(output)), captured };
}

function createWithheldError(status: number, reason: string, capturedNames: string[] = []): SealpostError {
  const capturedNote =
    capturedNames.length > 0 ? ` The other fields were captured as ${capturedNames.join(", ")}.` : "";
  return new SealpostError(
    "outcome_unknown",
    `The service returned status ${status}, but the response ${reason}, so it is withheld.${capturedNote}`,
    "The action has probably taken effect: do not repeat it. Ask the operator to check the operation's `response`.",
  );
}

/** Returns undefined if `body` is not JSON or is nested too deeply. Numbers keep their source text. */
function parseDocument(body: Buffer): unknown {
  const preserveDigits = (_name: string, value: unknown, context?: { source: string }): unknown =>
    typeof value === "number" && context && context.source !== String(value) ? rawJSON(context.source) : value;
  try {
    const document: unknown = JSON.parse(new TextDecoder().decode(body), preserveDigits);
    return exceedsDepth(document, MAX_RESPONSE_DEPTH) ? undefined : document;
  } catch {
    return undefined;
  }
}

function exceedsDepth(value: unknown, maxDepth: number): boolean {
  if (!Array.isArray(value) && !isObject(value)) return false;
  return maxDepth === 0 || Object.values(value).some((child) => exceedsDepth(child, maxDepth - 1));
}

function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isRawJSON(value);
}

function parsePath(field: string): Path {
  return field.split(".");
}

/** Lists only paths to scalars, because an object under `error` may repeat the fields that `pick` omits. */
function listErrorPaths(document: unknown): Path[] {
  const nestedPaths = ERROR_CONTAINERS.flatMap((container) => ERROR_FIELDS.map((field) => [container, field]));
  const paths = [...[...ERROR_FIELDS, ...ERROR_CONTAINERS].map((field) => [field]), ...nestedPaths];
  const isScalar = (value: unknown): boolean => (Array.isArray(value) ? value.every(isScalar) : !isObject(value));
  return paths.filter((path) => {
    const values = getValues(document, path);
    return values.length > 0 && values.every(isScalar);
  });
}

function getValues(value: unknown, path: Path): unknown[] {
  const [name, ...remainingPath] = path;
  if (name === undefined) return [value];
  if (Array.isArray(value)) return value.flatMap((element) => getValues(element, path));
  return isObject(value) && Object.hasOwn(value, name) ? getValues(value[name], remainingPath) : [];
}

function deleteField(document: unknown, path: Path): void {
  for (const parent of getValues(document, path.slice(0, -1)).flat(MAX_RESPONSE_DEPTH)) {
    if (isObject(parent)) delete parent[path.at(-1) as string];
  }
}

/** Returns the parts of `value` that `paths` select, or undefined for a scalar that none selects. */
function pickFields(value: unknown, paths: Path[]): unknown {
  if (paths.some((path) => path.length === 0)) return value;
  if (Array.isArray(value)) return value.map((element) => pickFields(element, paths) ?? null);
  if (!isObject(value)) return undefined;
  const entries = Object.entries(value).flatMap(([name, child]) => {
    const childPaths = paths.filter((path) => path[0] === name).map((path) => path.slice(1));
    return childPaths.length > 0 ? [[name, pickFields(child, childPaths)]] : [];
  });
  return Object.fromEntries(entries);
}
