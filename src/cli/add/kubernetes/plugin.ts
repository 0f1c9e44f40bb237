import { basename } from "node:path";
import { asList, asObject } from "../../../system/json.ts";

/** What a kubeconfig's credential plugin would authenticate to, as far as its arguments say. */
export type Plugin =
  | { kind: "eks"; cluster: string | undefined; region: string | undefined; roleArn: string | undefined }
  | { kind: "gke" }
  | { kind: "other"; name: string };

/** Identifies the `exec` or `auth-provider` plugin of a kubeconfig's `user`, whose cluster is at `url`. */
export function parsePlugin(user: Record<string, unknown>, url: string): Plugin | undefined {
  const { command, args, env } = asObject(user.exec);
  const name = basename(String(command ?? asObject(user["auth-provider"]).name ?? ""));
  if (name === "") return undefined;
  if (name === "gke-gcloud-auth-plugin" || name === "gcp") return { kind: "gke" };
  // A wrapper such as aws-vault has the real command among its arguments.
  const argv = [name, ...asList(args)].flatMap((arg) => /^(-[\w-]+)=(.*)/.exec(String(arg))?.slice(1) ?? String(arg));
  if (!argv.includes("aws-iam-authenticator") && !(argv.includes("eks") && argv.includes("get-token"))) {
    return { kind: "other", name };
  }
  const getOption = (...flags: string[]): string | undefined =>
    argv.findLast((_arg, index) => flags.includes(argv[index - 1] ?? ""));
  const regionVariable = asList(env)
    .map(asObject)
    .find((variable) => variable.name === "AWS_REGION" || variable.name === "AWS_DEFAULT_REGION");
  const hostRegion = /\.([a-z\d-]+)\.eks\.amazonaws\.com/.exec(url)?.[1];
  return {
    kind: "eks",
    cluster: getOption("--cluster-name", "--cluster-id", "-i"),
    region: getOption("--region") ?? (regionVariable ? String(regionVariable.value) : hostRegion),
    roleArn: getOption("--role-arn", "--role", "-r"),
  };
}
