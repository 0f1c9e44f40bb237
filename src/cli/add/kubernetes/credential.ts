import { createSecureContext } from "node:tls";
import type { EndpointInput } from "../../../channels/http/schema.ts";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import { escapeInvisible } from "../../../system/text.ts";
import { readText } from "../../files.ts";
import { printNotice } from "../../output.ts";
import { askChoice, askText } from "../../questions.ts";
import { readSecret } from "../../secrets.ts";
import { askFile } from "../steps.ts";
import type { ClusterContext } from "./kubeconfig.ts";
import type { Plugin } from "./plugin.ts";

/** Without the second scope, RBAC sees the service account's numeric id instead of its email address. */
const GKE_SCOPE = "https://www.googleapis.com/auth/cloud-platform https://www.googleapis.com/auth/userinfo.email";

export interface Credential {
  settings: Pick<EndpointInput, "auth" | "clientCertificate">;
  /** The values to store, by secret name. */
  secrets: Record<string, Secret>;
  /** What the operator must still do. */
  nextStep?: string;
}

/** Returns the credential of `context` for the connection `name`. Prompts for what a plugin would have supplied. */
export async function askCredential(context: ClusterContext, name: string): Promise<Credential> {
  const { token, clientCertificate, plugin } = context;
  if (token || clientCertificate) {
    const certificate = clientCertificate && buildCertificateCredential(clientCertificate, name);
    const bearer = token && buildBearerCredential(token, name);
    return {
      settings: { ...bearer?.settings, ...certificate?.settings },
      secrets: { ...bearer?.secrets, ...certificate?.secrets },
      nextStep:
        "The kubeconfig still gives its credential to any program that reads it. Remove that user, or use --sandbox.",
    };
  }
  if (plugin?.kind === "eks") return askEksCredential(plugin, name);
  if (plugin?.kind === "gke") return askGkeCredential(name);
  const cause = plugin
    ? `Sealpost does not run ${escapeInvisible(plugin.name)}`
    : "The context has no token or certificate";
  printNotice(`${cause}. Enter a service account's token, such as one from \`kubectl create token\`.`);
  return buildBearerCredential(await readSecret(name), name);
}

function buildBearerCredential(token: Secret, name: string): Credential {
  return { settings: { auth: { type: "bearer", secret: name } }, secrets: { [name]: token } };
}

function buildCertificateCredential(
  { certificate, key }: NonNullable<ClusterContext["clientCertificate"]>,
  name: string,
): Credential {
  try {
    createSecureContext({ cert: certificate.reveal(), key: key.reveal() });
  } catch {
    const hint = "Both must be unencrypted PEM, and belong together.";
    throw createInvalidRequestError("The client certificate or its key cannot be used.", hint);
  }
  const names = { certificate: `${name}-cert`, key: `${name}-key` };
  return { settings: { clientCertificate: names }, secrets: { [names.certificate]: certificate, [names.key]: key } };
}

async function askEksCredential(plugin: Extract<Plugin, { kind: "eks" }>, name: string): Promise<Credential> {
  const { roleArn } = plugin;
  const target = {
    region: plugin.region ?? (await askText("The cluster's AWS region", { example: "eu-west-1" })),
    service: "eks",
    cluster: plugin.cluster ?? (await askText("The cluster's name in EKS")),
  };
  const type = await askChoice("Sealpost signs EKS tokens itself. With what?", [
    { value: "aws-sigv4", label: "An access key", hint: roleArn && `assumes ${escapeInvisible(roleArn)}` },
    {
      value: "aws-sso",
      label: "An IAM Identity Center login",
      hint: roleArn && "the kubeconfig's role is not assumed",
    },
  ]);
  if (type === "aws-sigv4") {
    const accessKeyId = await askText("Access key id");
    const auth = { type, accessKeyId, secret: name, ...target, assumeRole: roleArn ? { roleArn } : undefined };
    return { settings: { auth }, secrets: { [name]: await readSecret(name) } };
  }
  const login = {
    startUrl: await askText("Start URL", { example: "https://acme.awsapps.com/start" }),
    ssoRegion: await askText("Identity Center's region", { fallback: target.region }),
    accountId: await askText("Account id", { example: "123456789012" }),
    roleName: await askText("Role name", { example: "ReadOnly" }),
  };
  const auth = { type, ...login, refreshToken: name, ...target };
  return { settings: { auth }, secrets: {}, nextStep: `Log in first: sp secret login ${name}` };
}

async function askGkeCredential(name: string): Promise<Credential> {
  const path = await askFile("Sealpost obtains GKE tokens itself. The JSON key file of a service account");
  if (path === undefined) {
    throw createInvalidRequestError(
      "GKE needs a key file.",
      "Create one with `gcloud iam service-accounts keys create`.",
    );
  }
  return {
    settings: { auth: { type: "gcp-service-account", secret: name, scope: GKE_SCOPE } },
    secrets: { [name]: new Secret((await readText(path)).trim()) },
    nextStep: `The key is stored. Delete ${escapeInvisible(path)}.`,
  };
}
