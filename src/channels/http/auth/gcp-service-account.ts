import { createPrivateKey } from "node:crypto";
import * as z from "zod";
import { defineMapping, secretNameSchema, textSchema } from "../../../catalog/schema-fields.ts";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import { parseJson } from "../../../system/json.ts";
import type { AuthType, SigningContext } from "./auth-type.ts";
import { getRequiredField, type Token } from "./token-response.ts";
import { signWithToken } from "./token-signing.ts";

/** The default `tokenUrl`, and the audience of every assertion. */
const GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token";
const DEFAULT_SCOPE = "https://www.googleapis.com/auth/cloud-platform";
const ASSERTION_LIFETIME_S = 300;
const DEFAULT_TOKEN_LIFETIME_S = 3600;

const schema = defineMapping({
  type: z.literal("gcp-service-account"),
  /** The JSON key file. Its `token_uri` is ignored, because `sp apply` has not shown it. */
  secret: secretNameSchema,
  scope: textSchema.optional(),
  tokenUrl: textSchema.optional(),
});
type GcpInput = z.output<typeof schema>;
type GcpConfig = GcpInput & { scope: string; tokenUrl: string };

const keyFileSchema = z.object({
  client_email: z.string(),
  private_key: z.string(),
  private_key_id: z.string().optional(),
});

export const gcpServiceAccountAuth = {
  schema,
  buildConfig(input, { validateUrl }): GcpConfig {
    const { scope = DEFAULT_SCOPE, tokenUrl = GOOGLE_TOKEN_URL } = input;
    validateUrl("tokenUrl", tokenUrl);
    return { ...input, scope, tokenUrl };
  },
  listSecretBindings: (config) => [{ name: config.secret, role: "gcp-service-account" }],
  describeTokenService: (config) => `with tokens from ${config.tokenUrl}`,
  signRequest: (request, config, context) =>
    signWithToken(request, context, {
      config,
      secretName: config.secret,
      obtainToken: () => obtainAccessToken(config, context),
    }),
} satisfies AuthType<GcpConfig, GcpInput>;

async function obtainAccessToken(config: GcpConfig, { secrets, postTokenRequest }: SigningContext): Promise<Token> {
  const assertion = await signAssertion(config, secrets.getSecret(config.secret));
  secrets.maskSecret(assertion);
  const form = new URLSearchParams({
    grant_type: "urn:ietf:params:oauth:grant-type:jwt-bearer",
    assertion: assertion.reveal(),
  });
  const response = await postTokenRequest(
    config.tokenUrl,
    { "content-type": "application/x-www-form-urlencoded" },
    form.toString(),
  );
  const hint = "Nothing was sent. Do not retry: the operator must check the service account's key and scope.";
  return {
    value: getRequiredField(response, "access_token", hint),
    lifetimeS: Number(response.fields.expires_in) || DEFAULT_TOKEN_LIFETIME_S,
  };
}

async function signAssertion({ scope, secret }: GcpConfig, keyFile: Secret): Promise<Secret> {
  const { SignJWT } = await import("jose/jwt/sign");
  const nowS = Math.floor(Date.now() / 1000);
  try {
    const key = keyFileSchema.parse(parseJson(keyFile.reveal()));
    const jwt = new SignJWT({
      iss: key.client_email,
      scope,
      aud: GOOGLE_TOKEN_URL,
      iat: nowS,
      exp: nowS + ASSERTION_LIFETIME_S,
    });
    jwt.setProtectedHeader({ alg: "RS256", typ: "JWT", kid: key.private_key_id });
    return new Secret(await jwt.sign(createPrivateKey(key.private_key)));
  } catch {
    const hint = `Do not retry. The operator must store the JSON key file: sp secret set ${secret} < FILE`;
    throw createInvalidRequestError(
      `Secret ${secret} is not a service account key with client_email and private_key.`,
      hint,
    );
  }
}
