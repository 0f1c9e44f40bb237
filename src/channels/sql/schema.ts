import * as z from "zod";
import {
  callNameSchema,
  defineMapping,
  identifierSchema,
  scopeShape,
  secretNameSchema,
  textSchema,
} from "../../catalog/schema-fields.ts";
import { MAX_ROW_LIMIT, MAX_TIMEOUT_S } from "./limits.ts";

const objectNameSchema = identifierSchema.pipe(z.string().regex(/^\P{C}+$/u, "Remove the hidden character."));

export const configSchema = defineMapping({
  engine: z.enum(["postgres", "mysql"]).describe("mysql covers MariaDB"),
  host: textSchema.regex(/^[\w:][\w.:%-]*$/, "Write a host's name or address, with no scheme, user or brackets."),
  port: z.int().min(1).max(65535).optional(),
  database: objectNameSchema,
  user: objectNameSchema,
  password: secretNameSchema,
  ca: textSchema.optional().describe("A PEM file, read at apply, or the PEM text itself"),
  private: z.boolean().optional().describe("The name may resolve to a private address"),
  insecure: z.boolean().optional().describe("Connects without TLS, on loopback only"),
  via: textSchema.optional().describe("An ssh connection, as a jump host"),
  timeout_s: z.int().min(1).max(MAX_TIMEOUT_S).optional().describe("The deadline of each statement. Default 60"),
  ...scopeShape,
  deny: z.array(identifierSchema).nullish().describe("read, write, insert, update, delete or ddl. They win over ask"),
});

const querySchema = defineMapping({
  sql: textSchema.describe("One statement. Each {name} is a bound parameter"),
  write: z.boolean().optional(),
  max_rows: z.int().min(1).max(MAX_ROW_LIMIT).optional(),
  max_affected_rows: z.int().min(0).max(MAX_ROW_LIMIT).optional(),
});

export const connectionShape = { sql: configSchema.optional() };
export const operationShape = { query: querySchema.optional() };

export const callSchema = z.object({
  kind: z.literal("sql"),
  connection: callNameSchema,
  sql: z.string(),
  params: z.array(z.unknown()).optional(),
  write: z.boolean().optional(),
  maxRows: z.number().optional(),
  maxAffectedRows: z.number().optional(),
});

export interface SqlInput {
  sql: z.output<typeof configSchema>;
}

export interface QueryInput {
  query: z.output<typeof querySchema>;
}
