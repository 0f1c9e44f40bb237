import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { stringify } from "yaml";
import { readKubeconfig, resolveContext } from "../../src/cli/add/kubernetes/kubeconfig.ts";
import { parsePlugin } from "../../src/cli/add/kubernetes/plugin.ts";
import { hasPrograms } from "../support/requirements.ts";
import { startSealpost } from "../support/sealpost.ts";
import { runInteractive } from "../support/terminal.ts";

const TOKEN = "tok_7c1e09b44d2a";
const ROLE_ARN = "arn:aws:iam::123456789012:role/reader";
const EKS_ARGS = ["--region", "eu-west-1", "eks", "get-token", "--cluster-name", "prod", "--role", ROLE_ARN];

let sealpost;
beforeAll(async () => {
  sealpost = await startSealpost();
});
afterAll(() => sealpost.close());

function writeFile(name, text) {
  const path = join(sealpost.cwd, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

const formatKubeconfig = (user, cluster = {}) =>
  stringify({
    clusters: [{ name: "a", cluster: { server: "https://localhost:1", ...cluster } }],
    users: [{ name: "b", user }],
    contexts: [{ name: "c", context: { cluster: "a", user: "b" } }],
  });
const readContext = async (pathList) => resolveContext(await readKubeconfig(pathList), "c");

test("a kubeconfig with a byte order mark and CRLF line endings is read", async () => {
  const context = await readContext(
    writeFile("config", `\ufeff${formatKubeconfig({ token: TOKEN })}`.replaceAll("\n", "\r\n")),
  );
  expect([context.url, context.namespace, context.token.reveal()]).toEqual(["https://localhost:1", "default", TOKEN]);
});

test("the first file that defines a name wins, and its paths are relative to it", async () => {
  writeFile("first/token", `${TOKEN}\n`);
  const first = writeFile("first/config", stringify({ users: [{ name: "b", user: { tokenFile: "token" } }] }));
  const second = writeFile("config", formatKubeconfig({ token: "other" }));
  expect((await readContext([first, "missing", "", second].join(":"))).token.reveal()).toBe(TOKEN);
});

test.each([
  ["insecure-skip-tls-verify", formatKubeconfig({}, { "insecure-skip-tls-verify": true })],
  ["tls-server-name", formatKubeconfig({}, { "tls-server-name": "other" })],
  ["not an https:// URL", formatKubeconfig({}, { server: "http://localhost" })],
  ["certificate-authority is not PEM", formatKubeconfig({}, { "certificate-authority-data": "DATA+OMITTED" })],
  ["impersonates", formatKubeconfig({ token: TOKEN, "as-groups": ["viewers"] })],
  ["only one of", formatKubeconfig({ "client-key-data": btoa("-----BEGIN PRIVATE KEY-----") })],
  ["not valid YAML", `token: "${TOKEN}`],
  ["No context", "contexts: null"],
])("a kubeconfig is refused with the message %s", async (message, text) => {
  await expect(readContext(writeFile("config", text))).rejects.toThrow(message);
});

test.each([
  [
    { command: "aws", args: EKS_ARGS },
    { kind: "eks", cluster: "prod", region: "eu-west-1", roleArn: ROLE_ARN },
  ],
  [
    { command: "/bin/aws-iam-authenticator", args: ["token", "-i", "prod"] },
    { kind: "eks", cluster: "prod", region: "us-east-2" },
  ],
  [
    {
      command: "aws-vault",
      args: ["exec", "dev", "--", "aws", "eks", "get-token", "--cluster-name=dev"],
      env: [{ name: "AWS_REGION", value: "ca-central-1" }],
    },
    { kind: "eks", cluster: "dev", region: "ca-central-1" },
  ],
  [{ command: "/sdk/gke-gcloud-auth-plugin" }, { kind: "gke" }],
  [
    { command: "kubelogin", args: ["get-token"] },
    { kind: "other", name: "kubelogin" },
  ],
])("the plugin $command is identified", (exec, expected) => {
  expect(parsePlugin({ exec }, "https://a1.gr7.us-east-2.eks.amazonaws.com")).toEqual(expected);
});

test.runIf(hasPrograms("tmux")).each([
  [
    "aws",
    [
      ["With what", ""],
      ["Access key id", "AKIDTEST"],
      ["Value of", TOKEN],
    ],
    /cluster: prod\s+assumeRole:\s+roleArn/,
  ],
  ["gke-gcloud-auth-plugin", [["JSON key file", "key.json"]], /gcp-service-account.*userinfo.email/s],
  ["kubelogin", [["Value of", TOKEN]], /type: bearer\s+secret: kubelogin/],
])("sp add kubernetes replaces the plugin %s without running it", async (name, exchanges, expected) => {
  const marker = join(sealpost.cwd, "plugin-ran");
  const command = join(sealpost.cwd, name);
  writeFileSync(command, `#!/bin/sh\ntouch ${marker}\n`, { mode: 0o755 });
  writeFile("key.json", JSON.stringify({ client_email: "a@b.test", private_key: TOKEN }));
  writeFile("config", formatKubeconfig({ exec: { command, args: name === "aws" ? EKS_ARGS : [] } }));
  const screen = await runInteractive(sealpost, "add kubernetes", [
    ["Kubeconfig file", "config"],
    ["Name it", name],
    ["What is it for", "Test"],
    ["Which namespaces", "web, db"],
    ["And changes", ""],
    ...exchanges,
    ["List it", ""],
  ]);
  expect(screen).toContain("exit 0");
  const { text } = await sealpost.operator.call("catalog");
  expect(text).toMatch(expected);
  expect(text).toContain("get,list,watch * in web,db");
  expect(existsSync(marker)).toBe(false);
});
