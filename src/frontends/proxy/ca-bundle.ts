import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { getCACertificates, rootCertificates } from "node:tls";
import { writeJavaTrustStore } from "./java.ts";
import { readLines, readSettings } from "./settings.ts";

export const DIRECTORY_PREFIX = "sp-run-";

/** Each variable names a file that replaces a tool's root certificates. */
const BUNDLE_VARIABLES = [
  "SSL_CERT_FILE",
  "CURL_CA_BUNDLE",
  "GIT_SSL_CAINFO",
  "REQUESTS_CA_BUNDLE",
  "PIP_CERT",
  "AWS_CA_BUNDLE",
  "CARGO_HTTP_CAINFO",
  "DENO_CERT",
  "HTTPLIB2_CA_CERTS",
  "NIX_SSL_CERT_FILE",
  "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
  "npm_config_cafile",
];
const DEBIAN_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";
const SYSTEM_BUNDLES = [
  DEBIAN_BUNDLE,
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
/** Stands for the system's trust store in a list of bundle paths. */
const KEYCHAIN = "keychain:";
const CERTIFICATE_PATTERN = /-----BEGIN (TRUSTED )?CERTIFICATE-----[^-]*-----END (TRUSTED )?CERTIFICATE-----/g;

/** Writes bundles of `ca` and each tool's existing roots into `directory`. Returns the variables that name them. */
export function writeCaBundles(
  directory: string,
  ca: string,
  inherited: NodeJS.ProcessEnv,
  platform: NodeJS.Platform = process.platform,
): Record<string, string> {
  const pathsBySources = new Map<string, string>();
  const writeBundle = (...sources: (string | undefined)[]): string => {
    const key = sources.join("\0");
    const path = pathsBySources.get(key) ?? join(directory, `ca-${pathsBySources.size}.pem`);
    if (!pathsBySources.has(key)) writeFileSync(path, [ca.trim(), ...sources.flatMap(readCertificates), ""].join("\n"));
    pathsBySources.set(key, path);
    return path;
  };
  const configuredPaths = readConfiguredBundles(inherited);
  const findUserBundle = (name: string): string | undefined =>
    [inherited[name], inherited[name.toUpperCase()], configuredPaths[name]].find((path) => path && existsSync(path));
  const defaultBundle = findUserBundle("SSL_CERT_FILE") ?? SYSTEM_BUNDLES.find((path) => existsSync(path));
  const extraBundles = [findUserBundle("NODE_EXTRA_CA_CERTS") ?? []].flat();

  const variables: Record<string, string> = { NODE_EXTRA_CA_CERTS: writeBundle(...extraBundles) };
  for (const name of BUNDLE_VARIABLES) variables[name] = writeBundle(findUserBundle(name) ?? defaultBundle);
  if (!findUserBundle("npm_config_cafile")) variables.npm_config_cafile = writeBundle(defaultBundle, ...extraBundles);
  if (!findUserBundle("REQUESTS_CA_BUNDLE"))
    variables.REQUESTS_CA_BUNDLE = writeBundle(findUserBundle("CURL_CA_BUNDLE") ?? defaultBundle);
  variables.JAVA_TOOL_OPTIONS = writeJavaTrustStore(directory, [
    ca,
    ...[defaultBundle, ...extraBundles].flatMap(readCertificates),
  ]);
  if (platform === "darwin") {
    // With this setting, Go 1.27 and later trust SSL_CERT_FILE instead of the keychain, so it needs the keychain's roots.
    variables.SSL_CERT_FILE = writeBundle(defaultBundle, KEYCHAIN);
    variables.GODEBUG = [inherited.GODEBUG, "x509sslcertoverrideplatform=1"].filter(Boolean).join(",");
  }
  variables.SYSTEM_WGETRC = writeWgetConfig(directory, writeBundle(defaultBundle), inherited);
  // The `.curlrc` of an enclosing run would prevent curl from trusting this run's CA.
  if (basename(inherited.CURL_HOME ?? "").startsWith(DIRECTORY_PREFIX)) variables.CURL_HOME = directory;
  if ((findUserBundle("CURL_CA_BUNDLE") ?? defaultBundle) === DEBIAN_BUNDLE && canConfigureCurl(inherited)) {
    // OpenSSL takes tens of milliseconds to parse a bundle, but loads only the required root from `capath`.
    const settings = `cacert = ${JSON.stringify(writeBundle())}\ncapath = "${dirname(DEBIAN_BUNDLE)}"\n`;
    writeFileSync(join(directory, ".curlrc"), settings);
    variables.CURL_HOME = directory;
  }
  return variables;
}

/** wget ignores SSL_CERT_FILE if it is built with GnuTLS. Returns the path of its system settings, with `bundlePath` added. */
function writeWgetConfig(directory: string, bundlePath: string, inherited: NodeJS.ProcessEnv): string {
  const path = join(directory, "wgetrc");
  const settings = readLines(inherited.SYSTEM_WGETRC ?? "/etc/wgetrc").filter(
    (line) => !/proxy|passw|^header/i.test(line),
  );
  writeFileSync(path, [...settings, `ca_certificate = ${bundlePath}`, ""].join("\n"));
  return path;
}

/**
 * Returns the bundle paths in the user's git and npm settings, by overriding variable. Project settings are untrusted.
 */
function readConfiguredBundles(inherited: NodeJS.ProcessEnv): Record<string, string | undefined> {
  const { GIT_CONFIG_GLOBAL, XDG_CONFIG_HOME, NPM_CONFIG_USERCONFIG, npm_config_userconfig } = inherited;
  const defaultGitPaths = [
    join(XDG_CONFIG_HOME || join(homedir(), ".config"), "git/config"),
    join(homedir(), ".gitconfig"),
  ];
  const gitConfigPaths = ["/etc/gitconfig", ...(GIT_CONFIG_GLOBAL ? [GIT_CONFIG_GLOBAL] : defaultGitPaths)];
  const npmConfigPath = npm_config_userconfig || NPM_CONFIG_USERCONFIG || join(homedir(), ".npmrc");
  return {
    GIT_SSL_CAINFO: gitConfigPaths.flatMap((file) => readSettings(file, "http", "sslcainfo")).at(-1),
    npm_config_cafile: readSettings(npmConfigPath, "", "cafile").at(-1),
  };
}

/**
 * Returns the certificates in `path`, without any private key, or Node's roots if `path` is undefined or unreadable.
 */
function readCertificates(path: string | undefined): readonly string[] {
  if (path === KEYCHAIN) return getCACertificates("system");
  try {
    return path === undefined ? rootCertificates : (readFileSync(path, "latin1").match(CERTIFICATE_PATTERN) ?? []);
  } catch {
    return rootCertificates;
  }
}

/** Whether the system has a hashed certificate directory, and the user has no `.curlrc` that `CURL_HOME` would hide. */
function canConfigureCurl({ CURL_HOME, XDG_CONFIG_HOME, SSL_CERT_DIR }: NodeJS.ProcessEnv): boolean {
  const systemDirectory = dirname(DEBIAN_BUNDLE);
  const directories = [homedir(), XDG_CONFIG_HOME || join(homedir(), ".config")];
  const hasSettings = directories.some((directory) =>
    [".curlrc", "curlrc"].some((name) => existsSync(join(directory, name))),
  );
  if (CURL_HOME || hasSettings || (SSL_CERT_DIR || systemDirectory) !== systemDirectory) return false;
  return readdirSync(systemDirectory).some((name) => name.endsWith(".0"));
}
