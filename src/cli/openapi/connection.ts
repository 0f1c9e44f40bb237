import { isDeepStrictEqual } from "node:util";
import { LOOPBACK } from "../../channels/http/build.ts";
import { asList, asObject } from "../../system/json.ts";
import { escapeInvisible } from "../../system/text.ts";
import { createUniqueName, type OpenapiOperation } from "./operation.ts";
import { createUnsupportedError, resolveReference, type SchemaNode } from "./schema.ts";

/** A name that is reserved never to resolve. */
const NO_SERVER = "https://server.invalid";

interface SelectedConnection {
  name: string;
  definition: SchemaNode;
  warnings: string[];
}

/** Operations with the same server and the same credential share a connection, which allows nothing else. */
export function selectConnection(
  description: SchemaNode,
  { node }: OpenapiOperation,
  existing: Map<string, SchemaNode>,
): SelectedConnection {
  const title = String(asObject(description.info).title ?? "imported").replace(/\s+/g, " ");
  const baseName = createUniqueName(
    title.replace(/\b(swagger|openapi|rest|api|v?\d[\d.]*)\b/gi, "").trim() || "imported",
  );
  const service = baseName.replaceAll("_", "-");
  const warnings: string[] = [];
  const endpoint = buildEndpoint(description, node, warnings);
  const credential = buildCredential(description, node, service, warnings);
  const definition = { purpose: `Operations of ${escapeInvisible(title)}`, http: { ...endpoint, ...credential } };

  let name = `${service}-operations`;
  for (let count = 2; existing.has(name) && !isDeepStrictEqual(existing.get(name), definition); count++) {
    name = `${service}-operations-${count}`;
  }
  return { name, definition, warnings: warnings.map((warning) => `${name} ${warning}`) };
}

function buildEndpoint(description: SchemaNode, operation: SchemaNode, warnings: string[]): SchemaNode {
  const server = asObject(asList(operation.servers)[0] ?? asList(description.servers)[0]);
  const variables = asObject(server.variables);
  const urlText = String(server.url ?? "/").replace(/\{([^{}]*)\}/g, (_whole, name: string) => {
    return String(asObject(variables[name]).default ?? name);
  });
  if (!URL.canParse(urlText, NO_SERVER)) throw createUnsupportedError("its server's URL is not valid");
  const url = new URL(urlText, NO_SERVER);
  if (url.origin === NO_SERVER) warnings.push("needs its url: the description names no server.");

  const isPlainHttp = url.protocol === "http:";
  const isLoopback = LOOPBACK.test(url.hostname);
  if (isPlainHttp && !isLoopback) {
    url.protocol = "https:";
    warnings.push("uses https://, though the description says http://, which would send a secret in clear.");
  }
  return { url: url.href.replace(/\/$/, ""), ...(isPlainHttp && isLoopback && { insecure: true }) };
}

function buildCredential(
  description: SchemaNode,
  operation: SchemaNode,
  service: string,
  warnings: string[],
): SchemaNode {
  const requirements = asList(operation.security ?? description.security).map((item) => Object.keys(asObject(item)));
  const schemes = asObject(asObject(description.components).securitySchemes);
  for (const [scheme, ...others] of requirements) {
    if (scheme === undefined || others.length > 0) continue;
    const auth = toAuth(resolveReference(description, schemes[scheme]));
    if (!auth) continue;
    const schemeName = createUniqueName(scheme).replaceAll("_", "-");
    const secret = schemeName.startsWith(service) ? schemeName : `${service}-${schemeName}`;
    warnings.push(`needs its secret: sp secret set ${secret}`);
    if (auth.type === "basic") warnings.push("needs its username.");
    return { auth: { ...auth, secret } };
  }
  if (requirements.length === 0 || requirements.some((names) => names.length === 0)) return {};
  throw createUnsupportedError(
    `no auth type matches ${requirements.map((names) => names.join(" with ")).join(" or ")}`,
  );
}

/** A description does not say who the OAuth client is, so an OAuth scheme takes a token that the operator obtained. */
function toAuth({ type, scheme, name, in: location }: SchemaNode): SchemaNode | undefined {
  const kind = String(type === "http" ? scheme : type).toLowerCase();
  if (["bearer", "oauth2", "openidconnect"].includes(kind)) return { type: "bearer" };
  if (kind === "basic") return { type: "basic", username: "USERNAME" };
  return kind === "apikey" && (location === "header" || location === "query") ? { type: location, name } : undefined;
}
