// Reads kubeconfig files as kubectl merges them. It runs no plugin, and no error quotes a credential.
import { existsSync } from "node:fs";
import { delimiter, dirname, resolve } from "node:path";
import { parseDocument } from "yaml";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";
import { asList, asObject } from "../../../system/json.ts";
import { escapeInvisible } from "../../../system/text.ts";
import { readText } from "../../files.ts";
import { createSyntaxError } from "../../setup/format.ts";
import { type Plugin, parsePlugin } from "./plugin.ts";

const SECTIONS = ["cluster", "user", "context"] as const;
const IMPERSONATION_KEYS = ["as", "as-uid", "as-groups", "as-user-extra"];

interface Entry {
  fields: Record<string, unknown>;
  /** Relative paths in `fields` start here. */
  directory: string;
}

export type Kubeconfig = Record<(typeof SECTIONS)[number], Map<string, Entry>> & { currentContext?: string };

export interface ClusterContext {
  url: string;
  ca: string | undefined;
  proxy: string | undefined;
  namespace: string;
  token: Secret | undefined;
  /** The file from which `token` was read, unless the kubeconfig contains it. */
  tokenFile: string | undefined;
  clientCertificate: { certificate: Secret; key: Secret } | undefined;
  plugin: Plugin | undefined;
}

/** `pathList` has the syntax of KUBECONFIG. The first file that defines a name wins, and a missing file is skipped. */
export async function readKubeconfig(pathList: string): Promise<Kubeconfig> {
  const kubeconfig: Kubeconfig = { cluster: new Map(), user: new Map(), context: new Map() };
  for (const path of pathList.split(delimiter).filter(existsSync)) {
    const document = parseYaml(await readText(path));
    kubeconfig.currentContext ??= getText(document, "current-context");
    for (const section of SECTIONS) {
      for (const item of asList(document[`${section}s`]).map(asObject)) {
        const entry = { fields: asObject(item[section]), directory: dirname(path) };
        kubeconfig[section].getOrInsert(getText(item, "name") ?? "", entry);
      }
    }
  }
  if (kubeconfig.context.size > 0) return kubeconfig;
  const hint = "Name a kubeconfig for which `kubectl config get-contexts` lists one.";
  throw createInvalidRequestError(`No context was found in ${escapeInvisible(pathList)}.`, hint);
}

/** Reads the cluster and user of the context `name`, including the files that they name. */
export async function resolveContext(kubeconfig: Kubeconfig, name: string): Promise<ClusterContext> {
  const context = getEntry(kubeconfig, "context", name).fields;
  const cluster = getEntry(kubeconfig, "cluster", getText(context, "cluster") ?? "");
  const userName = getText(context, "user");
  const user = userName ? getEntry(kubeconfig, "user", userName) : { fields: {}, directory: "" };
  const url = getText(cluster.fields, "server") ?? "";
  refuseUnsupportedSettings(url, cluster.fields, user.fields);
  const tokenFile = getPath(user, "tokenFile");
  const token = tokenFile ? (await readText(tokenFile)).trim() : getText(user.fields, "token");
  const [certificate, key] = [await readPem(user, "client-certificate"), await readPem(user, "client-key")];
  if (!certificate !== !key) {
    throw createInvalidRequestError("The user has only one of client-certificate and client-key.", "Add the other.");
  }
  return {
    url,
    ca: await readPem(cluster, "certificate-authority"),
    proxy: getText(cluster.fields, "proxy-url"),
    namespace: getText(context, "namespace") ?? "default",
    token: token ? new Secret(token) : undefined,
    tokenFile,
    clientCertificate: certificate && key ? { certificate: new Secret(certificate), key: new Secret(key) } : undefined,
    plugin: parsePlugin(user.fields, url),
  };
}

function refuseUnsupportedSettings(url: string, cluster: Entry["fields"], user: Entry["fields"]): void {
  const server = URL.parse(url);
  if (server?.protocol !== "https:") {
    throw createInvalidRequestError("The cluster's server is not an https:// URL.", "Correct it in the kubeconfig.");
  }
  if (cluster["insecure-skip-tls-verify"] === true) {
    const hint = "Replace it with certificate-authority. Sealpost always verifies the server.";
    throw createInvalidRequestError("The cluster has insecure-skip-tls-verify.", hint);
  }
  if ((getText(cluster, "tls-server-name") ?? server.hostname) !== server.hostname) {
    const hint = "Remove it, and set server to a name or address in the server's certificate.";
    throw createInvalidRequestError("The cluster has a tls-server-name other than its host.", hint);
  }
  if (IMPERSONATION_KEYS.some((key) => Object.keys(user[key] ?? "").length > 0)) {
    const message = "The user impersonates another, so its credential has more rights than the context.";
    throw createInvalidRequestError(message, "Choose a context with the other user's own credential.");
  }
}

function parseYaml(text: string): Record<string, unknown> {
  const document = parseDocument(text.replace(/\r\n?/g, "\n"), { merge: true, uniqueKeys: false });
  const [error] = document.errors;
  if (error) throw createSyntaxError("YAML", error.linePos?.[0].line ?? 1);
  try {
    return asObject(document.toJS());
  } catch {
    throw createInvalidRequestError(
      "The file has a YAML alias that names no anchor or expands too far.",
      "Correct it.",
    );
  }
}

function getEntry(kubeconfig: Kubeconfig, section: (typeof SECTIONS)[number], name: string): Entry {
  const entry = kubeconfig[section].get(name);
  if (entry) return entry;
  const message = `The kubeconfig has no ${section} named "${escapeInvisible(name)}".`;
  throw createInvalidRequestError(message, "Correct the name, or include the file that defines it.");
}

function getText(fields: Entry["fields"], key: string): string | undefined {
  const value = fields[key] ?? "";
  if (typeof value === "string") return value.trim() || undefined;
  throw createInvalidRequestError(`The kubeconfig's ${key} is not a string.`, "Put its value in quotes.");
}

function getPath({ fields, directory }: Entry, key: string): string | undefined {
  const path = getText(fields, key);
  return path && resolve(directory, path);
}

/** Reads the base64 in `KEY-data`, or else the file that `key` names. */
async function readPem(entry: Entry, key: string): Promise<string | undefined> {
  const [data, path] = [getText(entry.fields, `${key}-data`), getPath(entry, key)];
  const text = data ? Buffer.from(data, "base64").toString() : path && (await readText(path));
  if (text === undefined || text.includes("-----BEGIN ")) return text?.trim().replaceAll("\r\n", "\n");
  const hint = "Use the original file, or the output of `kubectl config view --raw`.";
  throw createInvalidRequestError(`The kubeconfig's ${key} is not PEM.`, hint);
}
