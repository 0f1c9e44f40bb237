// AWS Signature Version 4, for the auth types that supply AWS credentials.
import { createHmac } from "node:crypto";
import type { Request, RequestSigner } from "aws4";
import type { ScopedSecrets } from "../../../channel-api/executor.ts";
import { hashBytes } from "../../../crypto/digest.ts";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import type { OutgoingRequest } from "../transfer.ts";
import type { SigningContext } from "./auth-type.ts";
import type { TokenSource } from "./token-cache.ts";

const EMPTY_BODY_DIGEST = hashBytes("");
const CREDENTIAL_FIELD = /^x-amz-(date|security-token|signature|credential|algorithm|signedheaders|expires)$/;

export interface AwsCredentials {
  accessKeyId: string;
  secretAccessKey: Secret;
  sessionToken: Secret | undefined;
}

export function isAwsCredentialField(_config: unknown, name: string): boolean {
  return CREDENTIAL_FIELD.test(name);
}

/** Returns the URL of an AWS service from its endpoint prefix, such as `sts`. */
export function getAwsServiceUrl(prefix: string, region: string): string {
  return `https://${prefix}.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`;
}

/** Joins the parts of temporary credentials into one value for the token cache. */
export function joinCredentials(accessKeyId: Secret, secretAccessKey: Secret, sessionToken: Secret): Secret {
  return new Secret([accessKeyId, secretAccessKey, sessionToken].map((part) => part.reveal()).join("\n"));
}

/** Returns and masks the credentials of `source`, whose token comes from `joinCredentials`. */
export async function getTemporaryCredentials(source: TokenSource, context: SigningContext): Promise<AwsCredentials> {
  const joined = await context.tokenCache.getToken(source, context.secrets);
  const [accessKeyId = "", key = "", token = ""] = joined.reveal().split("\n");
  const credentials = { accessKeyId, secretAccessKey: new Secret(key), sessionToken: new Secret(token) };
  context.secrets.maskSecret(credentials.secretAccessKey);
  context.secrets.maskSecret(credentials.sessionToken);
  return credentials;
}

/** Signs `request`, replacing any signature from the caller. Returns the signature and the session token. */
export async function signAwsRequest(
  request: Pick<OutgoingRequest, "origin" | "method" | "path" | "headers" | "body">,
  { region, service }: { region: string; service: string },
  credentials: AwsCredentials,
  secrets: ScopedSecrets,
): Promise<Secret[]> {
  const { sessionToken } = credentials;
  const { headers, method, path, body } = request;
  for (const name of ["date", "x-amz-date", "x-amz-security-token"]) delete headers[name];
  headers["x-amz-content-sha256"] = body?.digest ?? EMPTY_BODY_DIGEST;

  // Proxies rewrite Accept-Encoding.
  const extraHeadersToIgnore = { "accept-encoding": true };
  // A header value holds one byte per character, and aws4 hashes text as UTF-8, so it needs the decoded text.
  const textHeaders = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [name, Buffer.from(value, "latin1").toString()]),
  );
  const signable = {
    host: new URL(request.origin).host,
    method,
    path,
    headers: textHeaders,
    region,
    service,
    extraHeadersToIgnore,
  };
  try {
    const signedHeaders = (await createSigner(signable, credentials)).sign().headers;
    headers.authorization = String(signedHeaders?.Authorization);
    headers["x-amz-date"] = String(signedHeaders?.["X-Amz-Date"]);
  } catch {
    throw createInvalidRequestError("The path cannot be signed.", "Write a literal % in it as %25.");
  }
  const signature = new Secret(headers.authorization.slice(headers.authorization.lastIndexOf("=") + 1));
  if (sessionToken) headers["x-amz-security-token"] = sessionToken.reveal();
  const sentValues = sessionToken ? [signature, sessionToken] : [signature];
  for (const value of sentValues) secrets.maskSecret(value, "request");
  return sentValues;
}

export async function createSigner(
  request: Request,
  { accessKeyId, secretAccessKey, sessionToken }: AwsCredentials,
): Promise<RequestSigner> {
  const { default: aws4 } = await import("aws4");
  const credentials = { accessKeyId, secretAccessKey: secretAccessKey.reveal(), sessionToken: sessionToken?.reveal() };
  const signer = new aws4.RequestSigner(request, credentials);
  signer.signature = (): string => computeSignature(signer);
  return signer;
}

/** Replaces aws4's `signature`, which stores the secret key in a cache that cannot be cleared when the vault locks. */
function computeSignature(signer: RequestSigner): string {
  let key = Buffer.from(`AWS4${signer.credentials.secretAccessKey}`);
  for (const part of [signer.getDate(), signer.region, signer.service, "aws4_request", signer.stringToSign()]) {
    key = createHmac("sha256", key).update(part).digest();
  }
  return key.toString("hex");
}
