import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ProxyTargets } from "../../catalog/proxy-targets.ts";
import { type Environment, PLACEHOLDER } from "./environment.ts";

/** Writes a kubeconfig with one context for each of `clusters` and no credential. Returns the variable that names it. */
export function writeKubeconfig(
  directory: string,
  { clusters }: ProxyTargets,
  ca: string | undefined,
  proxyPort: number,
): Environment {
  if (!clusters) return {};
  const transport = {
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    // Go ignores HTTPS_PROXY for a loopback server.
    "proxy-url": `http://127.0.0.1:${proxyPort}`,
  };
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    clusters: clusters.map(({ name, url }) => ({ name, cluster: { server: url, ...transport } })),
    // Without a token, kubectl prompts for a user name.
    users: [{ name: "sealpost", user: { token: PLACEHOLDER } }],
    contexts: clusters.map(({ name }) => ({ name, context: { cluster: name, user: "sealpost" } })),
    "current-context": clusters[0]?.name,
  };
  const path = join(directory, "kubeconfig");
  writeFileSync(path, JSON.stringify(kubeconfig));
  return { KUBECONFIG: path };
}
