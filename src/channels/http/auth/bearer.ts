import * as z from "zod";
import { defineMapping, secretNameSchema } from "../../../catalog/schema-fields.ts";
import { type AuthType, setCredentialHeader } from "./auth-type.ts";

const schema = defineMapping({ type: z.literal("bearer"), secret: secretNameSchema });

export const bearerAuth = {
  schema,
  listSecretBindings: (config) => [{ name: config.secret, role: "header authorization" }],
  signRequest: (request, config, { secrets }) =>
    setCredentialHeader(request, "authorization", "Bearer ", secrets.getSecret(config.secret)),
} satisfies AuthType<z.output<typeof schema>>;
