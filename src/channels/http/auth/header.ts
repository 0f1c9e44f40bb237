import * as z from "zod";
import { defineMapping, secretNameSchema } from "../../../catalog/schema-fields.ts";
import { HEADER_NAME, HEADER_VALUE, normalizeHeaderName, TRANSPORT_HEADER } from "../field-names.ts";
import { type AuthType, setCredentialHeader } from "./auth-type.ts";

const schema = defineMapping({
  type: z.literal("header"),
  name: z.string().regex(HEADER_NAME, "Write a header's name, such as X-Api-Key."),
  secret: secretNameSchema,
  prefix: z.string().regex(HEADER_VALUE, "Write it on one line, in ASCII.").optional(),
});
type HeaderConfig = z.output<typeof schema>;

export const headerAuth = {
  schema,
  buildConfig(input, { location }): HeaderConfig {
    if (TRANSPORT_HEADER.test(input.name.toLowerCase())) {
      const message = "This header belongs to the transport. Name the one that carries the credential.";
      location.getChild("name").addError(message);
    }
    return input;
  },
  listSecretBindings: (config) => [{ name: config.secret, role: `header ${config.name.toLowerCase()}` }],
  isCredentialHeader: (config, name) => name === normalizeHeaderName(config.name),
  signRequest: (request, config, { secrets }) =>
    setCredentialHeader(request, config.name.toLowerCase(), config.prefix ?? "", secrets.getSecret(config.secret)),
} satisfies AuthType<HeaderConfig>;
