import type { ParamSpec } from "../../host-protocol/params.ts";
import { asList, asObject } from "../../system/json.ts";
import {
  createUnsupportedError,
  flattenSchema,
  getSchemaType,
  resolveReference,
  type SchemaNode,
  toParamSpec,
} from "./schema.ts";

const MAX_BODY_DEPTH = 6;
const MAX_PARAMS = 64;
const MAX_NAME_LENGTH = 40;
const MAX_FILTERS = 2;
const PAGING = /page|cursor|offset|limit|skip|after|before|next|token|sort|order/i;
/** The specification says to ignore these as parameters. */
const IGNORED_HEADERS = ["accept", "content-type", "authorization"];

interface ConvertedOperation {
  params: Record<string, ParamSpec>;
  request: { method: string; path: string; query?: SchemaNode; headers?: SchemaNode; json?: unknown };
  /** Optional parameters and fields that the operation does not send. */
  omitted: string[];
  /** Array parameters for which the operation sends a single item. */
  lists: string[];
}

/** One operation of a description, with the parameters of its path item joined to its own. */
export interface OpenapiOperation {
  id: string;
  method: string;
  path: string;
  node: SchemaNode;
  parameters: unknown[];
}

/** Catalog parameters are all required, so this converts the required parameters and lists the others in `omitted`. */
export function convertOperation(
  document: SchemaNode,
  { method, path, node, parameters }: OpenapiOperation,
): ConvertedOperation {
  const result: ConvertedOperation = { params: {}, request: { method, path }, omitted: [], lists: [] };
  const { request } = result;
  const segments = new Map<string, string>();

  const resolved = parameters.map((parameter) => resolveReference(document, parameter));
  const distinct = [...new Map(resolved.map((item) => [`${item.in} ${item.name}`, item])).values()];
  const filters = node.requestBody ? [] : selectFilterParameters(document, distinct);
  for (const parameter of distinct) {
    const name = String(parameter.name);
    const location = parameter.in;
    if (location === "header" && IGNORED_HEADERS.includes(name.toLowerCase())) continue;
    if (location !== "path" && parameter.required !== true && !filters.includes(parameter)) {
      result.omitted.push(name);
      continue;
    }
    if (location !== "path" && location !== "query" && location !== "header")
      throw createUnsupportedError(`${name} is a ${location}`);
    const itemSchema = getItemSchema(document, parameter);
    if (getSchemaType(flattenSchema(document, parameter.schema)) === "array") result.lists.push(name);
    const placeholder = declareParameter(result, name, toParamSpec(itemSchema, location), itemSchema);
    if (location === "path") segments.set(name, placeholder);
    else if (location === "query") request.query = { ...request.query, [name]: placeholder };
    else request.headers = { ...request.headers, [name]: placeholder };
  }
  request.path = path.replace(/\{([^{}]*)\}/g, (_whole, name: string) => {
    return segments.get(name) ?? declareParameter(result, name, toParamSpec({ type: "string" }, "path"), {});
  });

  if (node.requestBody) addBody(document, resolveReference(document, node.requestBody), result);
  const unfiltered = Object.keys(result.params).length === 0 || (method === "DELETE" && !path.endsWith("}"));
  if (method !== "GET" && method !== "HEAD" && unfiltered && result.omitted.length > 0) {
    throw createUnsupportedError(`what it changes depends on optional values: ${result.omitted.join(", ")}`);
  }
  return result;
}

/**
 * Returns the optional query parameters if there are at most `MAX_FILTERS`: the operation then depends on them, as in
 * `/pets/findByStatus?status=`.
 */
function selectFilterParameters(document: SchemaNode, parameters: SchemaNode[]): SchemaNode[] {
  const query = parameters.filter((parameter) => parameter.in === "query" && !PAGING.test(String(parameter.name)));
  const isUsable = (parameter: SchemaNode): boolean =>
    !parameter.required && !!toParamSpec(getItemSchema(document, parameter), "query");
  return query.length <= MAX_FILTERS && query.every(isUsable) ? query : [];
}

/** In a URL or a header, a list with one item is written like the item. */
function getItemSchema(document: SchemaNode, parameter: SchemaNode): SchemaNode {
  const schema = flattenSchema(document, parameter.schema);
  return getSchemaType(schema) === "array" ? flattenSchema(document, schema.items) : schema;
}

function addBody(document: SchemaNode, body: SchemaNode, result: ConvertedOperation): void {
  const content = asObject(body.content);
  const type = Object.keys(content).find((name) => /^application\/([\w.-]+\+)?json\b/i.test(name));
  if (!type) throw createUnsupportedError(`its body is ${Object.keys(content).join(" or ")}, not JSON`);
  const media = asObject(content[type]);
  const example = media.example ?? asObject(Object.values(asObject(media.examples))[0]).value;
  result.request.json = buildBodyTemplate(document, flattenSchema(document, media.schema), example, [], result);
  if (type.includes("+")) result.request.headers = { ...result.request.headers, "content-type": type };
}

/**
 * Builds the JSON template for `schema`. An object includes its required fields and those in `example`; if there are
 * neither, all of its scalar fields.
 */
function buildBodyTemplate(
  document: SchemaNode,
  schema: SchemaNode,
  example: unknown,
  path: string[],
  result: ConvertedOperation,
): unknown {
  if (path.length > MAX_BODY_DEPTH) throw createUnsupportedError(`its body is nested more than ${MAX_BODY_DEPTH} deep`);
  if (getSchemaType(schema) === "array") {
    const item = flattenSchema(document, schema.items);
    if (getSchemaType(item) === "array" || Number(schema.minItems) > 1) {
      throw createUnsupportedError(`${formatFieldPath(path)} needs several items`);
    }
    result.lists.push(formatFieldPath(path));
    return [buildBodyTemplate(document, item, asList(example)[0], path, result)];
  }
  if (getSchemaType(schema) !== "object")
    return declareParameter(result, path.join("_") || "body", toParamSpec(schema, "json"), schema);

  const required = asList(schema.required);
  const exampleFields = asObject(example ?? schema.example);
  const properties = Object.entries(asObject(schema.properties));
  const hasNoFieldHints = required.length === 0 && Object.keys(exampleFields).length === 0;
  const missing = required.find((key) => !properties.some(([name]) => name === key));
  if (missing !== undefined || properties.length === 0) {
    throw createUnsupportedError(`${formatFieldPath(missing ? [...path, String(missing)] : path)} has no schema`);
  }

  const fields = properties.flatMap(([key, value]): [string, unknown][] => {
    const field = flattenSchema(document, value);
    if (field.readOnly === true) return [];
    const isIncluded =
      (hasNoFieldHints || Object.hasOwn(exampleFields, key)) && toParamSpec(field, "json") !== undefined;
    if (required.includes(key) || isIncluded)
      return [[key, buildBodyTemplate(document, field, exampleFields[key], [...path, key], result)]];
    result.omitted.push(formatFieldPath([...path, key]));
    return [];
  });
  return Object.fromEntries(fields);
}

function formatFieldPath(path: string[]): string {
  return path.join(".") || "the body";
}

/** Adds a parameter with a unique name, and returns its placeholder. */
function declareParameter(
  { params }: ConvertedOperation,
  name: string,
  spec: ParamSpec | undefined,
  schema: SchemaNode,
): string {
  if (!spec) throw createUnsupportedError(`there is no parameter type for ${name} (${getSchemaType(schema)})`);
  if (Object.keys(params).length >= MAX_PARAMS) throw createUnsupportedError(`it has over ${MAX_PARAMS} parameters`);
  const uniqueName = createUniqueName(name, (candidate) => candidate in params);
  params[uniqueName] = spec;
  return `{${uniqueName}}`;
}

/** Converts `text` to a snake-case name that MCP clients accept, with a numeric suffix while `isTaken` is true. */
export function createUniqueName(text: string, isTaken: (name: string) => boolean = () => false): string {
  const plain = text.normalize("NFKD").replace(/\p{M}/gu, "");
  const separated = plain.replace(/([a-z\d])([A-Z])/g, "$1_$2").toLowerCase();
  const snake = separated
    .split(/[^a-z\d]+/)
    .filter(Boolean)
    .join("_");
  const base = /^[a-z]/.test(snake) ? snake : `api${snake && "_"}${snake}`;
  let name = base.slice(0, MAX_NAME_LENGTH);
  for (let count = 2; isTaken(name); count++) name = `${base.slice(0, MAX_NAME_LENGTH - `_${count}`.length)}_${count}`;
  return name;
}
