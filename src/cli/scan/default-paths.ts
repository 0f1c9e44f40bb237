import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { listClients } from "../setup/clients.ts";

const HISTORIES = [
  ...[".bash_history", ".zsh_history", ".zhistory", ".sh_history", ".history", ".bash_sessions", ".zsh_sessions"],
  ...[".local/share/fish/fish_history", ".local/share/powershell/PSReadLine", ".config/nushell/history.txt"],
  ...[".python_history", ".node_repl_history", ".psql_history", ".mysql_history"],
];
const SHELL_SETTINGS = [
  ...[".profile", ".bashrc", ".bash_profile", ".zshrc", ".zshenv", ".zprofile", ".env"],
  ...[".config/fish/config.fish", ".config/fish/fish_variables"],
];
const TOOL_SETTINGS = [
  ...[".netrc", ".npmrc", ".pypirc", ".gitconfig", ".git-credentials", ".ssh", ".aws/credentials", ".aws/config"],
  ...[".config/gh/hosts.yml", ".config/glab-cli/config.yml", ".docker/config.json", ".kube/config"],
  ".claude/settings.json",
];

/** Returns the existing shell histories, and the configuration files of shells, tools and MCP clients. */
export function listDefaultPaths(): string[] {
  const { HISTFILE, ZDOTDIR } = process.env;
  const homePaths = [...HISTORIES, ...SHELL_SETTINGS, ...TOOL_SETTINGS].map((file) => join(homedir(), file));
  const zshPaths = ZDOTDIR ? [".zsh_history", ".zshrc", ".zshenv"].map((file) => join(ZDOTDIR, file)) : [];
  const clientPaths = listClients().flatMap(({ userFile, projectFile }) => [userFile, projectFile ?? []].flat());
  const historyPaths = HISTFILE && HISTFILE !== "/dev/null" ? [HISTFILE] : [];
  return [...homePaths, ...zshPaths, ...clientPaths, ...historyPaths].map((path) => resolve(path)).filter(existsSync);
}
