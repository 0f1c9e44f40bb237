import * as z from "zod";
import { defineMapping, scalarSchema, secretNameSchema } from "../../../catalog/schema-fields.ts";
import type { ScopedSecrets } from "../../../channel-api/executor.ts";
import { Secret } from "../../../crypto/secret.ts";
import { type AuthType, setCredentialHeader } from "./auth-type.ts";

const schema = defineMapping({
  type: z.literal("basic"),
  username: scalarSchema.pipe(z.string().regex(/^[^:]*$/, "Remove the colon.")),
  secret: secretNameSchema,
});

export const basicAuth = {
  schema,
  listSecretBindings: (config) => [{ name: config.secret, role: "header authorization" }],
  signRequest(request, config, { secrets }): Secret[] {
    const values = encodeBasicCredentials(config.username, secrets.getSecret(config.secret), secrets);
    setCredentialHeader(request, "authorization", "Basic ", values[0]);
    return values;
  },
} satisfies AuthType<z.output<typeof schema>>;

/** Returns and masks the base64 of `username:password`, followed by the values that it encodes. */
export function encodeBasicCredentials(
  username: string,
  password: Secret,
  secrets: ScopedSecrets,
): [Secret, ...Secret[]] {
  const pair = new Secret(`${username}:${password.reveal()}`);
  const encodedPair = new Secret(Buffer.from(pair.reveal()).toString("base64"));
  secrets.maskSecret(pair);
  secrets.maskSecret(encodedPair);
  return [encodedPair, pair, password];
}
