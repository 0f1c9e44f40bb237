import * as z from "zod";
import { defineMapping, nameSchema, textSchema } from "../../catalog/schema-fields.ts";

const memberSchema = defineMapping({
  name: nameSchema.optional().describe("The name under which the host enrolled"),
  reportKey: textSchema.optional().describe("The public key that sp-host enrol printed"),
  mailbox: textSchema.optional().describe("The git repository that carries orders and reports"),
  via: textSchema.optional().describe("The ssh connection that carries orders and reports"),
  cosign: z.boolean().optional().describe("Prompt for other operators' orders that need a second signature"),
});
const configSchema = defineMapping({ ...memberSchema.shape, hosts: z.record(nameSchema, memberSchema).optional() });

export const connectionShape = { host: configSchema.optional() };
export const operationShape = { order: nameSchema.optional().describe("A name on the host's own allow-list") };

export type MemberInput = z.output<typeof memberSchema>;

export interface HostInput {
  host: z.output<typeof configSchema>;
}
