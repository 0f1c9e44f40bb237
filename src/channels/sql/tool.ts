import {
  createListing,
  createStringProperty,
  MAX_BYTES_PROPERTY,
  type ToolDefinition,
} from "../../channel-api/tool.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";

export const sqlTool: ToolDefinition = {
  listing: createListing({
    name: "sql_query",
    description: "Runs one SQL statement on a named database. Returns JSON arrays: the column names, then each row.",
    properties: {
      connection: createStringProperty("A connection's name"),
      sql: createStringProperty("One statement"),
      params: createStringProperty("A JSON array of scalars for $1, $2 (PostgreSQL) or ? (MySQL)"),
      write: { type: "boolean", description: "Required to change anything" },
      max_rows: { type: "integer", description: "Default 1000" },
      max_affected_rows: { type: "integer", description: "A write that affects more rolls back. Default 1000" },
      max_bytes: MAX_BYTES_PROPERTY,
    },
    required: ["connection", "sql"],
  }),
  buildRequest: ({ connection, sql, params, write, max_rows, max_affected_rows, max_bytes }) => ({
    call: {
      kind: "sql",
      connection,
      sql,
      params: parseParams(params),
      write,
      maxRows: max_rows,
      maxAffectedRows: max_affected_rows,
    },
    output: { maxBytes: max_bytes },
  }),
};

/** `params` is listed as JSON text, because not every client supports an array. An array is accepted too. */
function parseParams(params: unknown): unknown {
  try {
    return typeof params === "string" ? JSON.parse(params || "[]", preserveDigits) : params;
  } catch {
    throw createInvalidRequestError("params must be a JSON array.", "Correct it and retry.");
  }
}

/** Keeps the source text of a number that has more significant digits than a double is sure to hold. */
function preserveDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  if (typeof value !== "number" || !context?.source) return value;
  return context.source.replace(/e.*|\D/gi, "").length > 15 ? context.source : value;
}
