import { createPrivateKey } from "node:crypto";
import * as z from "zod";
import { defineMapping, identifierSchema, secretNameSchema, textSchema } from "../../../catalog/schema-fields.ts";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import { type AuthType, type SigningContext, setCredentialHeader } from "./auth-type.ts";
import { encodeBasicCredentials } from "./basic.ts";
import { getRequiredField, getTextField, type Token } from "./token-response.ts";
import { signWithToken } from "./token-signing.ts";

/** GitHub accepts a JWT that is valid for at most 10 minutes, and recommends backdating `iat` for clock drift. */
const BACKDATE_S = 60;
const JWT_LIFETIME_S = 300;
const DEFAULT_TOKEN_LIFETIME_S = 3600;
/** The git and Git LFS endpoints of a repository, which take the token as a Basic password. */
const GIT_PATH = /^\/[^/?]+\/[^/?]+\/(info\/lfs\/|(info\/refs|git-upload-pack|git-receive-pack)(\?|$))/;

const schema = defineMapping({
  type: z.literal("github-app"),
  appId: identifierSchema,
  installationId: identifierSchema,
  secret: secretNameSchema,
  tokenUrl: textSchema.optional(),
});
type GitHubAppInput = z.output<typeof schema>;
type GitHubAppConfig = GitHubAppInput & { tokenUrl: string };

export const gitHubAppAuth = {
  schema,
  buildConfig(input, { endpointUrl, validateUrl }): GitHubAppConfig {
    const isGitHubCom = /(^|\.)github\.com$/.test(endpointUrl.host);
    const apiUrl = isGitHubCom ? "https://api.github.com" : endpointUrl.href.replace(/\/$/, "");
    const tokenUrl =
      input.tokenUrl ?? `${apiUrl}/app/installations/${encodeURIComponent(input.installationId)}/access_tokens`;
    validateUrl("tokenUrl", tokenUrl);
    return { ...input, tokenUrl };
  },
  listSecretBindings: (config) => [{ name: config.secret, role: "github-app" }],
  describeTokenService: (config) => `with tokens from ${config.tokenUrl}`,
  async signRequest(request, config, context): Promise<Secret[]> {
    const source = { config, secretName: config.secret, obtainToken: () => obtainInstallationToken(config, context) };
    if (!GIT_PATH.test(request.path)) return signWithToken(request, context, source);
    const token = await context.tokenCache.getToken(source, context.secrets);
    context.secrets.maskSecret(token);
    const basicValues = encodeBasicCredentials("x-access-token", token, context.secrets);
    setCredentialHeader(request, "authorization", "Basic ", basicValues[0]);
    return [token, ...basicValues];
  },
} satisfies AuthType<GitHubAppConfig, GitHubAppInput>;

async function obtainInstallationToken(config: GitHubAppConfig, context: SigningContext): Promise<Token> {
  const jwt = await signAppJwt(config.appId, context.secrets.getSecret(config.secret));
  context.secrets.maskSecret(jwt);
  const headers = { authorization: `Bearer ${jwt.reveal()}`, accept: "application/vnd.github+json" };
  const response = await context.postTokenRequest(config.tokenUrl, headers, "");
  const hint = "Nothing was sent. Do not retry: the operator must check the app's id, installation and key.";
  const value = getRequiredField(response, "token", hint);
  const expiresAt = Date.parse(getTextField(response, "expires_at") ?? "");
  return { value, lifetimeS: (expiresAt - Date.now()) / 1000 || DEFAULT_TOKEN_LIFETIME_S };
}

async function signAppJwt(appId: string, privateKey: Secret): Promise<Secret> {
  const { SignJWT } = await import("jose/jwt/sign");
  const nowS = Math.floor(Date.now() / 1000);
  const jwt = new SignJWT({ iss: appId, iat: nowS - BACKDATE_S, exp: nowS + JWT_LIFETIME_S });
  jwt.setProtectedHeader({ alg: "RS256", typ: "JWT" });
  try {
    return new Secret(await jwt.sign(createPrivateKey(privateKey.reveal())));
  } catch {
    const hint = "Do not retry. The operator must store the .pem file that GitHub generated for the app.";
    throw createInvalidRequestError("The GitHub App's secret is not an RSA private key.", hint);
  }
}
