import * as z from "zod";
import {
  callNameSchema,
  callPatternSchema,
  defineMapping,
  identifierSchema,
  nameSchema,
  scalarSchema,
  scopeShape,
  secretNameSchema,
  textSchema,
} from "../../catalog/schema-fields.ts";
import { MAX_TIMEOUT_S } from "./plan.ts";

const memberSchema = defineMapping({
  host: textSchema.regex(/^[\w:][\w.:%-]*$/, "Write a host's name or address, with no user or brackets.").optional(),
  port: z.int().min(1).max(65535).optional(),
  user: identifierSchema.pipe(z.string().regex(/^\w[\w.@$\\-]*$/, "Write an account's name.")).optional(),
  key: secretNameSchema.optional(),
  hostKey: textSchema.optional().describe("The host's public key: ssh-ed25519 AAAA…"),
  via: textSchema.optional().describe("Another ssh connection, as a jump host"),
  ...scopeShape,
  filters: z
    .array(identifierSchema)
    .nullish()
    .describe("Rules for commands that may follow | without approval, such as grep *"),
  files: defineMapping(scopeShape).nullish().describe("Rules for copies, such as get /var/log/app/**"),
});
const configSchema = defineMapping({ ...memberSchema.shape, hosts: z.record(nameSchema, memberSchema).optional() });

export const connectionShape = { ssh: configSchema.optional() };

export const operationShape = {
  run: z.array(scalarSchema).min(1).optional().describe("The program and its arguments, one word each"),
  timeout_s: z.int().min(1).max(MAX_TIMEOUT_S).optional(),
};

export const callSchema = z.object({
  kind: z.literal("ssh"),
  connection: callPatternSchema,
  command: z.string(),
  timeoutS: z.number().positive().optional(),
  batchSize: z.union([z.number(), z.string()]).optional(),
});

export const copyCallSchema = z.object({
  kind: z.literal("ssh-copy"),
  connection: callNameSchema,
  direction: z.enum(["get", "put"]),
  remotePath: z.string(),
});

export type MemberInput = z.output<typeof memberSchema>;

export interface SshInput {
  ssh: z.output<typeof configSchema>;
}

export interface CommandInput {
  run: string[];
  timeout_s?: number;
}
