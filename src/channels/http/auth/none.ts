import * as z from "zod";
import { defineMapping } from "../../../catalog/schema-fields.ts";
import type { AuthType } from "./auth-type.ts";

const schema = defineMapping({ type: z.literal("none") });

export const noAuth = {
  schema,
  listSecretBindings: () => [],
  signRequest: () => [],
} satisfies AuthType<z.output<typeof schema>>;
