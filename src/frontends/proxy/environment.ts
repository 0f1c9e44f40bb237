import { type GrantedOrigin, listNoProxyEntries, matchesNoProxy, type PassRule } from "../../system/hosts.ts";
import { buildPostgresVariables } from "../postgres/frontend.ts";
import type { Grant } from "./grant.ts";
import { listJavaProxyOptions } from "./java.ts";

export const PLACEHOLDER = "sealpost-placeholder";

const PROXY_VARIABLES = ["http_proxy", "https_proxy", "npm_config_proxy", "npm_config_https_proxy"];
/** These would direct libpq to another server, or make it require authentication or encryption. */
const POSTGRES_OVERRIDES = [
  "PGHOSTADDR",
  "PGSERVICE",
  "PGPASSWORD",
  "PGCHANNELBINDING",
  "PGREQUIREAUTH",
  "PGSSLNEGOTIATION",
  "PGSSLROOTCERT",
  "PGGSSENCMODE",
];

export type Environment = Record<string, string>;

/** Returns the command's environment: `inherited` without stored secrets, with the proxy variables set to `port`. */
export function buildEnvironment(
  inherited: Environment,
  grant: Grant,
  toolVariables: Environment,
  port: number,
  passRules: PassRule[] = [],
): Environment {
  const environment = { ...inherited };
  for (const name of [...grant.secretVariables, ...grant.uncheckedVariables]) {
    // git exits with an error if one of its numbered variables is missing.
    if (name.startsWith("GIT_CONFIG_VALUE_")) environment[name] = "";
    else if (name.startsWith("GIT_CONFIG_KEY_")) environment[name] = "sealpost.dropped";
    else delete environment[name];
  }
  const proxy = `http://127.0.0.1:${port}`;
  for (const name of PROXY_VARIABLES) setInBothCases(environment, name, proxy);
  // A NO_PROXY entry that matches one of these would bypass the proxy. `Passthrough` applies it to all other hosts.
  const proxiedTargets = [
    ...grant.origins,
    ...passRules.flatMap(({ host, ports }) => ports.map((port) => ({ host, port }))),
  ];
  const noProxyEntries = listNoProxyEntries(environment).filter(
    (entry) => !proxiedTargets.some((target) => matchesNoProxy(entry, target)),
  );
  setInBothCases(environment, "no_proxy", noProxyEntries.join(","));
  delete environment.NPM_CONFIG_CAFILE;
  const [database] = grant.databases ?? [];
  if (database) {
    for (const name of POSTGRES_OVERRIDES) delete environment[name];
    Object.assign(environment, buildPostgresVariables(database, port));
  }
  for (const name of grant.placeholders) environment[name] = PLACEHOLDER;
  return {
    ...environment,
    ...toolVariables,
    ...buildGitVariables(grant.origins, proxy, Number(environment.GIT_CONFIG_COUNT) || 0),
    JAVA_TOOL_OPTIONS: [
      environment.JAVA_TOOL_OPTIONS,
      toolVariables.JAVA_TOOL_OPTIONS,
      ...listJavaProxyOptions(port, proxiedTargets),
    ]
      .filter(Boolean)
      .join(" "),
    // Yarn 2 and later ignore the standard proxy variables.
    YARN_HTTP_PROXY: proxy,
    YARN_HTTPS_PROXY: proxy,
    SEALPOST_RUN: "1",
    NODE_USE_ENV_PROXY: "1",
  };
}

function setInBothCases(environment: Environment, name: string, value: string): void {
  environment[name] = value;
  environment[name.toUpperCase()] = value;
}

/** Returns the GIT_CONFIG_* variables for this run, numbered from `inheritedCount`. */
function buildGitVariables(origins: GrantedOrigin[], proxy: string, inheritedCount: number): Environment {
  const settings = origins.flatMap(({ origin, host }, index) => {
    const isFirst = origins.findIndex((other) => other.host === host) === index;
    const remotes = isFirst ? [`git@${host}:`, `ssh://git@${host}/`, `ssh://git@${host}:22/`] : [];
    return [[`http.${origin}/.proxy`, proxy], ...remotes.map((remote) => [`url.${origin}/.insteadOf`, remote])];
  });
  const variables = settings.flatMap(([key, value], index) => [
    [`GIT_CONFIG_KEY_${inheritedCount + index}`, key],
    [`GIT_CONFIG_VALUE_${inheritedCount + index}`, value],
  ]);
  return { ...Object.fromEntries(variables), GIT_CONFIG_COUNT: String(inheritedCount + settings.length) };
}
