import { existsSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { type Environment, PLACEHOLDER } from "./environment.ts";
import { readLines, readSettings } from "./settings.ts";

/**
 * Returns the variables that give npm a placeholder token for each of `urls`. Without a token, `npm publish` and
 * `npm whoami` fail before they send a request.
 */
export function writeNpmConfig(directory: string, urls: string[], inherited: Environment): Environment {
  const keys = urls.map((url) => `${url.replace(/^https?:/, "").replace(/\/$/, "")}/:_authToken`);
  const variables = Object.fromEntries(keys.map((key) => [`npm_config_${key}`, PLACEHOLDER]));
  const userFile = inherited.npm_config_userconfig || inherited.NPM_CONFIG_USERCONFIG || join(homedir(), ".npmrc");
  if (keys.length === 0) return variables;
  // dash removes variables whose names are not identifiers, so a file repeats them. It replaces the user's file only if
  // that is missing, and otherwise the global one. It is read-only, because it is deleted after the run.
  const hasUserFile = existsSync(userFile);
  const variableName = hasUserFile ? "npm_config_globalconfig" : "npm_config_userconfig";
  const settings = [
    ...(hasUserFile ? readGlobalSettings(userFile, inherited) : []),
    ...keys.map((key) => `${key}=${PLACEHOLDER}`),
  ];
  const path = join(directory, "npmrc");
  writeFileSync(path, `${settings.join("\n")}\n`, { mode: 0o444 });
  return { ...variables, [variableName]: path, [variableName.toUpperCase()]: path };
}

/** Returns the lines of npm's global file, except comments and credentials, because every user can read the copy. */
function readGlobalSettings(userFile: string, inherited: Environment): string[] {
  const getSetting = (key: string): string | undefined =>
    inherited[`npm_config_${key}`] ||
    inherited[`NPM_CONFIG_${key.toUpperCase()}`] ||
    readSettings(userFile, "", key).at(-1);
  const prefix = getSetting("prefix") ?? dirname(dirname(process.execPath));
  const globalFile = getSetting("globalconfig") ?? join(prefix, "etc/npmrc");
  return readLines(globalFile).filter(
    (line) => line.endsWith(`=${PLACEHOLDER}`) || !/^[#;]|_auth|_password|^key\b|\/\/[^/]*@/i.test(line),
  );
}
