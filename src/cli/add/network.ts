// The daemon ignores HTTPS_PROXY and NODE_EXTRA_CA_CERTS, which an agent could set. The wizards offer to store them.
import { X509Certificate } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { getCACertificates } from "node:tls";
import { getHostPort, listNoProxyEntries, matchesNoProxy } from "../../system/hosts.ts";
import { asObject } from "../../system/json.ts";
import { escapeInvisible } from "../../system/text.ts";
import { printWarnings } from "../output.ts";
import { askYes } from "../questions.ts";

/**
 * Offers the environment's proxy and CA for the HTTP endpoints of the catalog entry `connection`. Returns the entry with
 * the accepted settings, and the contents of its new `ca` file by path.
 */
export async function askNetworkSettings(
  connection: object,
): Promise<{ connection: object; files: Record<string, string> }> {
  const { http } = asObject(connection);
  if (!http) return { connection, files: {} };
  const endpoints = [http].flat().map((endpoint) => ({ ...asObject(endpoint) }));
  const proxiedEndpoints = endpoints.filter(({ url, proxy }) => !proxy && !bypassesProxy(String(url)));
  const proxy = proxiedEndpoints.length > 0 ? await askProxy() : undefined;
  if (proxy) for (const endpoint of proxiedEndpoints) endpoint.proxy = proxy;
  const publicEndpoints = endpoints.filter(({ ca }) => !ca);
  const bundle = publicEndpoints.length > 0 ? await askCaBundle() : undefined;
  if (bundle) for (const endpoint of publicEndpoints) endpoint.ca = bundle.path;
  return {
    connection: { ...connection, http: Array.isArray(http) ? endpoints : endpoints[0] },
    files: bundle ? { [bundle.path]: bundle.text } : {},
  };
}

function bypassesProxy(url: string): boolean {
  return listNoProxyEntries(process.env).some((entry) => matchesNoProxy(entry, getHostPort(new URL(url))));
}

async function askProxy(): Promise<string | undefined> {
  const value = process.env.https_proxy || process.env.HTTPS_PROXY;
  if (!value) return undefined;
  const url = URL.parse(value.includes("://") ? value : `http://${value}`);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    printWarnings(["HTTPS_PROXY is not used: an endpoint's `proxy` must be an HTTP URL with no user or password."]);
    return undefined;
  }
  return (await askYes(`HTTPS_PROXY is set. Connect through ${url.origin}?`, undefined, true)) ? url.origin : undefined;
}

/** The bundle includes the system's roots, because `ca` is an endpoint's only authority. `sp apply` reads it again. */
async function askCaBundle(): Promise<{ path: string; text: string } | undefined> {
  const extraCertificates = getCACertificates("extra");
  if (extraCertificates.length === 0) return undefined;
  const source = escapeInvisible(process.env.NODE_EXTRA_CA_CERTS ?? "");
  if (!(await askYes(`NODE_EXTRA_CA_CERTS is set. Trust ${source} beside the system's roots?`))) return undefined;
  const roots = [...getCACertificates("system"), ...getCACertificates("bundled")];
  const text = [...new Set([...extraCertificates, ...roots].map((pem) => new X509Certificate(pem).toString()))].join(
    "\n",
  );
  const path = join(homedir(), ".config/sealpost/network-ca.pem");
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return { path, text };
}
