import { Document, isMap, isScalar, visit } from "yaml";
import { suggestSpelling } from "../../catalog/messages.ts";
import { parseCatalog } from "../../catalog/parse.ts";
import { CHANNELS } from "../../channels/registry.ts";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { asList, asObject } from "../../system/json.ts";
import { escapeInvisible } from "../../system/text.ts";
import { selectConnection } from "./connection.ts";
import { convertOperation, createUniqueName, type OpenapiOperation } from "./operation.ts";
import { createUnsupportedError, resolveReference, type SchemaNode } from "./schema.ts";

const METHODS = ["get", "head", "post", "put", "patch", "delete", "options", "trace"];
const MAX_SUMMARY_LENGTH = 160;

interface ImportResult {
  /** A catalog that `parseCatalog` accepts. */
  text: string;
  /** From each operation's name to its id in the description. */
  operations: Record<string, string>;
  /** Values that the operator must fill in, and limitations. */
  warnings: string[];
  /** Each operation that a catalog cannot express, and why. */
  problems: string[];
}

/** Turns an OpenAPI 3 description into operations: all of them, or those whose id or name is in `only`. */
export function importOpenapi(description: SchemaNode, only?: string[]): ImportResult {
  if (!/^3(\.|$)/.test(String(description.openapi))) {
    throw createInvalidRequestError("This description is not OpenAPI 3.", "Convert it to OpenAPI 3 and retry.");
  }
  const errorMessages: string[] = [];
  const warnings = new Set<string>();
  const connections = new Map<string, SchemaNode>();
  const operations = new Map<string, { id: string; definition: SchemaNode }>();

  for (const operation of selectOperations(listOperations(description, errorMessages), only)) {
    collectUnsupported(operation.id, errorMessages, () => {
      const connection = selectConnection(description, operation, connections);
      const { params, request, omitted, lists } = convertOperation(description, operation);
      const name = createUniqueName(operation.id, (candidate) => operations.has(candidate));
      const definition = {
        summary: buildSummary(operation),
        connection: connection.name,
        ...(Object.keys(params).length > 0 && { params }),
        request,
        approval: ["GET", "HEAD"].includes(operation.method) ? "session" : "ask",
      };
      validateCatalog({
        connections: { [connection.name]: connection.definition },
        operations: { [name]: definition },
      });
      connections.set(connection.name, connection.definition);
      operations.set(name, { id: operation.id, definition });
      for (const warning of connection.warnings) warnings.add(warning);
      if (lists.length > 0) warnings.add(`${name} sends one item of each list: ${lists.join(", ")}.`);
      if (omitted.length > 0) warnings.add(`${name} does not send these optional values: ${omitted.join(", ")}.`);
    });
  }

  const entries = [...operations];
  const text = renderYaml({
    connections: Object.fromEntries(connections),
    operations: Object.fromEntries(entries.map(([name, { definition }]) => [name, definition])),
  });
  const ids = Object.fromEntries(entries.map(([name, { id }]) => [name, id]));
  return { text, operations: ids, warnings: [...warnings], problems: errorMessages };
}

function collectUnsupported(label: string, errorMessages: string[], convert: () => void): void {
  try {
    convert();
  } catch (error) {
    if (!(error instanceof SealpostError)) throw error;
    errorMessages.push(`${label} cannot be expressed: ${error.message}.`);
  }
}

function listOperations(description: SchemaNode, errorMessages: string[]): OpenapiOperation[] {
  const operations: OpenapiOperation[] = [];
  for (const [path, value] of Object.entries(asObject(description.paths))) {
    collectUnsupported(path, errorMessages, () => {
      const item = resolveReference(description, value);
      for (const method of Object.keys(item).filter((key) => METHODS.includes(key.toLowerCase()))) {
        const node: SchemaNode = { servers: item.servers, ...asObject(item[method]) };
        const id = String(node.operationId ?? createUniqueName(`${method} ${path}`));
        const parameters = [...asList(item.parameters), ...asList(node.parameters)];
        operations.push({ id, method: method.toUpperCase(), path, node, parameters });
      }
    });
  }
  return operations;
}

function selectOperations(operations: OpenapiOperation[], only: string[] | undefined): OpenapiOperation[] {
  if (!only) return operations;
  const hasName = ({ id }: OpenapiOperation, name: string): boolean => name === id || name === createUniqueName(id);
  const unknown = only.find((name) => !operations.some((operation) => hasName(operation, name)));
  if (unknown === undefined) return operations.filter((operation) => only.some((name) => hasName(operation, name)));
  const ids = operations.map(({ id }) => id);
  throw createInvalidRequestError(
    `The description has no operation ${escapeInvisible(unknown)}.${escapeInvisible(suggestSpelling(unknown, ids))}`,
    "Name operations by their operationId, or leave out --only to see them all.",
  );
}

function buildSummary({ id, node }: OpenapiOperation): string {
  const text = String(node.summary || node.description || id).trim();
  const line = (text.split(/\r?\n/)[0] ?? "").replace(/[{}]/g, "").slice(0, MAX_SUMMARY_LENGTH);
  return escapeInvisible(line.trim()) || "No summary";
}

/** Validates with the catalog parser, and converts its error to an unsupported-operation error. */
function validateCatalog(catalog: SchemaNode): void {
  try {
    parseCatalog({ text: JSON.stringify(catalog), files: {} }, CHANNELS);
  } catch (error) {
    if (!(error instanceof SealpostError)) throw error;
    const firstSentence = /line \d+: (.*?)\.( [A-Z]|$)/m.exec(error.message)?.[1];
    throw createUnsupportedError(firstSentence ?? error.message);
  }
}

/** Writes each parameter's type, and the auth, on one line. */
function renderYaml(catalog: SchemaNode): string {
  const document = new Document(catalog, { aliasDuplicateObjects: false });
  visit(document, {
    Pair(_key, { key, value }) {
      if (!isScalar(key) || !isMap(value)) return;
      if (key.value === "auth") value.flow = true;
      if (key.value !== "params") return;
      for (const param of value.items) if (isMap(param.value)) param.value.flow = true;
    },
  });
  return document.toString({ lineWidth: 0 });
}
