import { BlockList, isIP } from "node:net";
import { createInvalidRequestError } from "../errors/errors.ts";

const LOOPBACK_NAMES = ["localhost", "127.0.0.1", "::1"];
const AUTHORITY_PATTERN = /^([\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?$/i;

/** The target of a TCP connection. `host` is in lower case, and an IPv6 address has no brackets. */
export interface HostPort {
  host: string;
  port: number;
}

/** An origin that the run's connections name. */
export interface GrantedOrigin extends HostPort {
  origin: string;
  isSecure: boolean;
  /** The `Host` header, without a default port. */
  authority: string;
}

export function getHostPort(url: URL): HostPort {
  return {
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (url.protocol === "https:" ? 443 : 80)),
  };
}

export function parseGrantedOrigin(origin: string): GrantedOrigin {
  const url = new URL(origin);
  return { ...getHostPort(url), origin, isSecure: url.protocol === "https:", authority: url.host };
}

/**
 * Parses `host:port` strictly, and normalizes the host as a URL parser does. Returns undefined if `text` is invalid.
 */
export function parseAuthority(text: string, defaultPort?: number): HostPort | undefined {
  const [, host, portText] = AUTHORITY_PATTERN.exec(text) ?? [];
  const port = Number(portText ?? defaultPort);
  if (host === undefined || !(port > 0 && port < 65536) || !URL.canParse(`http://${host}`)) return undefined;
  return { host: getHostPort(new URL(`http://${host}`)).host, port };
}

export function formatAuthority({ host, port }: HostPort): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`;
}

/**
 * Returns the NO_PROXY entries and the loopback names. A nested run omits the latter, which the enclosing run has set.
 */
export function listNoProxyEntries(environment: NodeJS.ProcessEnv): string[] {
  const entries = `${environment.no_proxy ?? ""},${environment.NO_PROXY ?? ""}`.split(/[\s,]+/);
  return [...new Set([...entries.filter(Boolean), ...(environment.SEALPOST_RUN ? [] : LOOPBACK_NAMES)])];
}

/** Whether any common tool would match the NO_PROXY `entry` against the target. */
export function matchesNoProxy(entry: string, { host, port }: HostPort): boolean {
  if (entry === "*" || entry === host) return true;
  const [network = "", prefixLength] = entry.split("/");
  if (prefixLength !== undefined) return isInNetwork(host, network, Number(prefixLength));
  const entryTarget = parseAuthority(entry.replace(/^\*?\./, ""), port);
  return entryTarget?.port === port && (host === entryTarget.host || host.endsWith(`.${entryTarget.host}`));
}

function isInNetwork(host: string, network: string, prefixLength: number): boolean {
  const version = isIP(network);
  if (version === 0 || isIP(host) !== version || !Number.isInteger(prefixLength)) return false;
  if (prefixLength < 0 || prefixLength > (version === 4 ? 32 : 128)) return false;
  const type = version === 4 ? "ipv4" : "ipv6";
  const list = new BlockList();
  list.addSubnet(network, prefixLength, type);
  return list.check(host, type);
}

/** One `--pass` option: a host or the subdomains of `*.host`, on the stated port or else on ports 443 and 80. */
export interface PassRule {
  host: string;
  includesSubdomains: boolean;
  ports: number[];
}

export function parsePassRule(text: string): PassRule {
  const includesSubdomains = text.startsWith("*.");
  const targets = [443, 80].flatMap((port) => parseAuthority(includesSubdomains ? text.slice(2) : text, port) ?? []);
  const host = targets[0]?.host;
  if (host !== undefined && !(includesSubdomains && isIP(host)))
    return { host, includesSubdomains, ports: targets.map(({ port }) => port) };
  const hint = "Write it as example.com, *.example.com or example.com:8443, with no scheme or path.";
  throw createInvalidRequestError(`--pass ${text} does not name a host.`, hint);
}

export function matchesPassRule(rule: PassRule, { host, port }: HostPort): boolean {
  return rule.ports.includes(port) && (rule.includesSubdomains ? host.endsWith(`.${rule.host}`) : host === rule.host);
}
