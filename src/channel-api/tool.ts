// The MCP server loads this module and each channel's `tool.ts` at start-up, so they must not import a zod schema.
import type { Tool } from "@modelcontextprotocol/server";
import { createInvalidRequestError } from "../errors/errors.ts";
import { isObject, isRawJson, parseExactJson } from "../system/json.ts";

export type ToolArguments = Record<string, unknown>;

/** The values of a tool's `save_to` and `max_bytes` arguments, not yet validated. */
export interface OutputOptions {
  saveTo?: unknown;
  maxBytes?: unknown;
}

/** What the MCP server sends to the daemon for one tool call. */
export interface ToolRequest {
  /** The daemon validates the fields against the call schema that `kind` selects. */
  call: { kind: string; [field: string]: unknown };
  body?: Buffer;
  /** The path of a file in the working directory, which the MCP server opens and sends instead of `body`. */
  bodyFile?: unknown;
  output?: OutputOptions;
  /** The name of the argument that gave `bodyFile` or `output.saveTo`, if it is not `body_file` or `save_to`. */
  fileArgument?: string;
}

/** One MCP tool. A channel exports its own from `tool.ts`, and lists it in `channels/tools.ts`. */
export interface ToolDefinition {
  /** The tool's entry in the `tools/list` result. */
  listing: Tool;
  /** If true, `buildRequest` gets the arguments as the client sent them, with nulls and undeclared names. */
  takesRawArguments?: boolean;
  /**
   * Converts `args` to a request. `args` has only names from `listing` and no null, but its values can have any type.
   * Throws an `invalid_request` error for a value that cannot be converted.
   */
  buildRequest(args: ToolArguments): ToolRequest;
}

/** What a tool can change: nothing, only the state of the session's requests, or a remote system. */
type ToolEffect = "none" | "local" | "external";

interface ListingOptions {
  name: string;
  description: string;
  /** The JSON Schema of each argument. */
  properties: Record<string, object>;
  required: string[];
  /** Default: `external`. */
  effect?: ToolEffect;
}

export const CONNECTION_PROPERTY = createStringProperty("A connection's name; for one host of a fleet, name/host");
/**
 * Codex and Gemini CLI truncate a result at about 40,000 characters. This leaves capacity for the result's first line,
 * and for the JSON escapes that Codex adds.
 */
export const DEFAULT_MAX_BYTES = 24_000;
export const MAX_BYTES_PROPERTY = {
  type: "integer",
  description: `Truncates the output. Default ${DEFAULT_MAX_BYTES}`,
};

export function createListing({ name, description, properties, required, effect = "external" }: ListingOptions): Tool {
  const inputSchema = { type: "object", properties, required, additionalProperties: false } as Tool["inputSchema"];
  return { name, description, inputSchema, annotations: createAnnotations(name, effect) };
}

/** Sets every hint, because clients disagree on the default of an omitted one. */
export function createAnnotations(name: string, effect: ToolEffect): NonNullable<Tool["annotations"]> {
  return {
    title: name.replaceAll("_", " "),
    readOnlyHint: effect === "none",
    destructiveHint: effect === "external",
    idempotentHint: effect !== "external",
    openWorldHint: effect === "external",
  };
}

export function createStringProperty(description: string): object {
  return { type: "string", description };
}

/** Returns the object `args[name]`, which some clients send as JSON text. Throws `invalid_request` for another type. */
export function parseObjectArgument(args: ToolArguments, name: string): Record<string, unknown> | undefined {
  let value = args[name];
  if (value === undefined || value === "") return undefined;
  if (typeof value === "string") value = parseExactJson(value);
  if (value === null) return undefined;
  if (isObject(value) && !isRawJson(value)) return value;
  throw createInvalidRequestError(`${name} must be an object.`, "Correct it and retry.");
}
