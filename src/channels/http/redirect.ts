import { isIP } from "node:net";

const REDIRECT_STATUSES = new Set([301, 302, 303, 307, 308]);

/** Resolves `location` against `base`, if `status` is a redirect to an HTTPS host that matches one of `patterns`. */
export function getRedirectTarget(patterns: string[], status: number, location = "", base?: string): URL | undefined {
  if (!REDIRECT_STATUSES.has(status) || !location || !URL.canParse(location, base)) return undefined;
  const target = new URL(location, base);
  if (target.protocol !== "https:" || target.username || target.password) return undefined;
  return patterns.some((pattern) => matchesHostPattern(pattern.toLowerCase(), target)) ? target : undefined;
}

/** In `pattern`, `*.` matches one or more DNS labels. A pattern without a port matches every port. */
function matchesHostPattern(pattern: string, { hostname, port }: URL): boolean {
  const host = /:\d+$/.test(pattern) ? `${hostname}:${port || 443}` : hostname;
  return pattern.startsWith("*.") ? !isIP(hostname) && host.endsWith(pattern.slice(1)) : host === pattern;
}
