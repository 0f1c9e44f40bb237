import * as z from "zod";
import { callNameSchema, defineMapping, scopeShape, textSchema } from "../../catalog/schema-fields.ts";
import { endpointSchema } from "../http/schema.ts";
import { DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, MAX_TOOL_COUNT } from "./limits.ts";
import { TOOL_NAME } from "./rules.ts";

const toolNameSchema = z.string().regex(TOOL_NAME, "A tool's name is up to 128 letters, digits, _, -, ., / and :.");

const { auth, ca, private: isPrivate, insecure, proxy } = endpointSchema.shape;
const serverSchema = defineMapping({
  url: textSchema.describe("The server's Streamable HTTP endpoint").optional(),
  command: z
    .array(z.string().max(4096))
    .min(1)
    .max(100)
    .optional()
    .describe("Instead of url: a local server's program and arguments"),
  with: z.array(textSchema).optional().describe("The HTTP connections that the local server, and no agent, may use"),
  env: z
    .record(z.string().regex(/^[A-Za-z_]\w*$/, "Write a variable's name, such as API_URL."), z.string().max(4096))
    .optional()
    .describe("The local server's settings and placeholders. Never a real token"),
  read: z
    .array(textSchema.startsWith("/", "Write an absolute path."))
    .optional()
    .describe("Further paths that the local server may read"),
  auth,
  ca,
  private: isPrivate,
  insecure,
  proxy,
  ...scopeShape,
  timeout_s: z
    .int()
    .min(1)
    .max(MAX_TIMEOUT_S)
    .optional()
    .describe(`The limit on one tool call. Default ${DEFAULT_TIMEOUT_S}`),
});

export const connectionShape = { mcp: serverSchema.optional() };

export const operationShape = {
  call: defineMapping({ tool: toolNameSchema, arguments: z.record(z.string(), z.unknown()).optional() }).optional(),
};

export const callSchema = z.object({ kind: z.literal("mcp"), connection: callNameSchema, tool: toolNameSchema });

export const pinSchema = z.object({
  address: z.string(),
  tools: z
    .array(
      z.object({
        name: toolNameSchema,
        description: z.string(),
        inputSchema: z.record(z.string(), z.unknown()),
        schemaDigest: z.string(),
      }),
    )
    .max(MAX_TOOL_COUNT),
});

export interface McpInput {
  mcp: z.output<typeof serverSchema>;
}
