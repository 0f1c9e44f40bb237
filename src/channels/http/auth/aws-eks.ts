// The bearer token of Amazon EKS: a presigned STS GetCallerIdentity URL, which the cluster fetches to identify the caller.
import { textSchema } from "../../../catalog/schema-fields.ts";
import { Secret } from "../../../crypto/secret.ts";
import type { OutgoingRequest } from "../transfer.ts";
import type { AuthBuildContext, SigningContext } from "./auth-type.ts";
import { type AwsCredentials, createSigner, getAwsServiceUrl, signAwsRequest } from "./aws-signature.ts";
import type { Token } from "./token-response.ts";
import { signWithToken } from "./token-signing.ts";

/** EKS accepts a token for 15 minutes, whatever its `X-Amz-Expires`. */
const TOKEN_LIFETIME_S = 600;

export const clusterSchema = textSchema
  .regex(/^[A-Za-z\d][\w.-]*$/, "Write the cluster's name, not its ARN.")
  .optional()
  .describe("With service: eks, sends a token for this cluster's Kubernetes API");

interface AwsTarget {
  region: string;
  service: string;
  cluster?: string;
}

export function validateCluster({ cluster, service }: AwsTarget, { location }: AuthBuildContext): void {
  if (cluster && service !== "eks") location.getChild("cluster").addError("It needs service: eks.");
}

/** Returns the binding `role` with the cluster appended, because a server can replay a token to the cluster that it names. */
export function qualifyRole(role: string, { cluster }: AwsTarget): string {
  return cluster ? `${role} for EKS cluster ${cluster}` : role;
}

/** Adds an EKS token to `request` if `target` names a cluster, and otherwise a signature. `credentials` derive from `secretName`. */
export async function authenticateAwsRequest(
  request: OutgoingRequest,
  target: AwsTarget,
  secretName: string,
  credentials: AwsCredentials,
  context: SigningContext,
): Promise<Secret[]> {
  const { cluster, region } = target;
  if (!cluster) return signAwsRequest(request, target, credentials, context.secrets);
  // The cluster calls STS once for each distinct token. New temporary credentials have a new key id, and so a new token.
  const config = { cluster, region, secretName, accessKeyId: credentials.accessKeyId };
  return signWithToken(request, context, {
    config,
    secretName,
    obtainToken: () => createToken(cluster, region, credentials),
  });
}

async function createToken(cluster: string, region: string, credentials: AwsCredentials): Promise<Token> {
  const { origin, host } = new URL(getAwsServiceUrl("sts", region));
  const path = "/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60";
  const headers = { "x-k8s-aws-id": cluster };
  const signer = await createSigner({ host, path, headers, region, service: "sts", signQuery: true }, credentials);
  const encodedUrl = Buffer.from(origin + signer.sign().path).toString("base64url");
  return { value: new Secret(`k8s-aws-v1.${encodedUrl}`), lifetimeS: TOKEN_LIFETIME_S };
}
