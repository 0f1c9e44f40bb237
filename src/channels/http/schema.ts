import * as z from "zod";
import {
  callNameSchema,
  defineMapping,
  scalarSchema,
  scopeShape,
  secretNameSchema,
  textSchema,
} from "../../catalog/schema-fields.ts";
import { authSchema } from "./auth/registry.ts";

const actionRulesSchema = z
  .array(textSchema.regex(/^([A-Za-z\d]+\*?|\*)$/, "Write an action, such as StopInstances or Describe*."))
  .default([]);

export const endpointSchema = defineMapping({
  url: textSchema.describe("Scheme, host, port and an optional base path"),
  auth: authSchema.optional(),
  clientCertificate: defineMapping({ certificate: secretNameSchema, key: secretNameSchema }).optional(),
  api: z.enum(["kubernetes"]).optional().describe("Rules are VERBS RESOURCES [in NAMESPACES]"),
  ...scopeShape,
  anonymous: z
    .array(textSchema)
    .optional()
    .describe("Rules for requests that no other rule admits, sent with no credential"),
  caseInsensitive: z.boolean().optional().describe("The service ignores letter case in paths, so rules do too"),
  actions: defineMapping({ allow: actionRulesSchema, ask: actionRulesSchema, deny: actionRulesSchema })
    .optional()
    .describe("AWS actions, which narrow what the path rules admit"),
  check: textSchema.optional().describe("The health check for rotation, such as GET /user"),
  checkHeaders: z
    .record(z.string(), scalarSchema)
    .optional()
    .describe("Headers that the check needs, such as an API version"),
  follow: z
    .array(
      textSchema.regex(/^(\*\.)?[\w-]+(\.[\w-]+)*(:\d+)?$/, "Write a host, such as cdn.example.com or *.example.com."),
    )
    .optional()
    .describe("Hosts to which one redirect of a GET is followed, with no credential"),
  redact: z.enum(["stored-only"]).optional().describe("Mask stored secrets only, for data that must round-trip"),
  ca: textSchema.optional().describe("A PEM file, read at apply, or the PEM text itself"),
  private: z.boolean().optional().describe("The name may resolve to a private address"),
  insecure: z.boolean().optional().describe("Permits http:// on loopback"),
  proxy: textSchema.optional().describe("The URL of a company proxy"),
});

export const connectionShape = {
  http: z.union([endpointSchema, z.array(endpointSchema).min(1)]).optional(),
  env: z
    .array(z.string().regex(/^[A-Za-z_]\w*$/, "Write a variable's name, with no value."))
    .optional()
    .describe("Variables that sp run sets to placeholders"),
};

export const operationShape = {
  request: defineMapping({
    method: textSchema,
    path: textSchema,
    query: z.record(z.string(), scalarSchema).optional(),
    headers: z.record(z.string(), scalarSchema).optional(),
    json: z.unknown().optional(),
  }).optional(),
};

/** Tries the common case first, so that a string needs no conversion. */
const fieldValueSchema = z.union([z.string(), z.union([z.number(), z.boolean()]).transform(String)]);

export const callSchema = z.object({
  kind: z.literal("http"),
  connection: callNameSchema.optional(),
  method: z.string(),
  path: z.string(),
  query: z.record(z.string(), z.union([fieldValueSchema, z.array(fieldValueSchema)])).optional(),
  headers: z.record(z.string(), fieldValueSchema).optional(),
});

export type EndpointInput = z.output<typeof endpointSchema>;

export interface HttpInput {
  http: EndpointInput | EndpointInput[];
  env?: string[];
}
