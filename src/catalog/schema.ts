import * as z from "zod";
import type { Channel } from "../channel-api/channel.ts";
import { approvalLimitsShape } from "./approval-limits.ts";
import { createNotificationsSchema } from "./notifications.ts";
import { defineMapping, nameSchema, scalarSchema, secretNameSchema, textSchema } from "./schema-fields.ts";

const MAX_PATTERN_LENGTH = 4096;
const MAX_TEXT_LENGTH = 1024 * 1024;

const fieldPathSchema = z.string().regex(/^[^.]+(\.[^.]+)*$/, "Write a field as a dotted path, such as data.id.");

const maxLengthSchema = z.int().min(1).max(MAX_TEXT_LENGTH);
const paramSchema = defineMapping({
  enum: z.array(scalarSchema).min(1).optional(),
  pattern: z.string().min(1).max(MAX_PATTERN_LENGTH).optional().describe("RE2, matched against the whole value"),
  integer: z.union([defineMapping({ min: z.int(), max: z.int() }), z.literal(true)]).optional(),
  boolean: z.literal(true).optional(),
  artifact: z.literal(true).optional(),
  text: z.union([defineMapping({ maxLength: maxLengthSchema }), z.literal(true)]).optional(),
  type: z.enum(["integer", "boolean", "artifact", "text"]).optional(),
  min: z.int().optional(),
  max: z.int().optional(),
  maxLength: maxLengthSchema.optional(),
});

const listedSchema = z.boolean().optional().describe("Agents see its name and description before any grant");

const connectionShape = {
  purpose: textSchema.describe("What the connection is for. The operator reads it on each approval prompt"),
  listed: listedSchema,
  ...approvalLimitsShape,
};

const operationShape = {
  summary: textSchema.describe("What the operator reads. It may hold {parameters}"),
  connection: textSchema,
  listed: listedSchema,
  params: z
    .record(z.string().regex(/^[A-Za-z_]\w{0,63}$/, "A parameter's name is letters, digits and _."), paramSchema)
    .nullish(),
};

/** Listed after the channels' keys, in the order in which an operation is usually written. */
const operationPolicyShape = {
  response: defineMapping({
    pick: z.array(fieldPathSchema).min(1).optional(),
    hide: z.array(fieldPathSchema).optional(),
    capture: z
      .record(fieldPathSchema, secretNameSchema)
      .optional()
      .describe("From a field to the secret that stores it"),
  }).optional(),
  approval: z.enum(["session", "ask", "elevation"]).default("ask"),
  ...approvalLimitsShape,
};

/** The common keys in `Shape`, and the channels' keys, which only their channel interprets. */
type EntryInput<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>> & Record<string, unknown>;

export type ConnectionInput = EntryInput<typeof connectionShape>;
export type OperationInput = EntryInput<typeof operationShape & typeof operationPolicyShape>;
export type ParamInput = z.output<typeof paramSchema>;

export interface CatalogInput {
  connections?: Record<string, ConnectionInput> | null;
  operations?: Record<string, OperationInput> | null;
  profiles?: Record<string, string[]> | null;
  callers?: Record<string, { uid: number; with: string[] }> | null;
  notifications?: unknown[] | null;
  secrets?: Record<string, string> | null;
}

/** Returns the schema of a catalog file that may use `channels`. sealpost.schema.json is generated from it. */
export function createCatalogSchema(channels: readonly Channel[]): z.ZodType<CatalogInput> {
  const connectionSchema = defineMapping({
    ...connectionShape,
    ...mergeShapes(channels.map((channel) => channel.connectionShape)),
  });
  const operationSchema = defineMapping({
    ...operationShape,
    ...mergeShapes(channels.map((channel) => channel.operationKind.shape)),
    ...operationPolicyShape,
  });
  return defineMapping({
    $schema: z.string().optional(),
    connections: z.record(nameSchema, connectionSchema).nullish(),
    operations: z.record(nameSchema, operationSchema).nullish(),
    profiles: z.record(nameSchema, z.array(textSchema).min(1)).nullish(),
    callers: z.record(nameSchema, defineMapping({ uid: z.int().min(0), with: z.array(textSchema).min(1) })).nullish(),
    notifications: createNotificationsSchema(channels),
    secrets: z
      .record(secretNameSchema, textSchema)
      .nullish()
      .describe("From a secret's name to its op://, bw://, pass:// or vault:// reference, never to its value"),
  }).meta({ title: "Sealpost catalog" });
}

function mergeShapes(shapes: z.ZodRawShape[]): object {
  return Object.assign({}, ...shapes);
}
