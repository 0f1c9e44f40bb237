import { homedir } from "node:os";
import { join } from "node:path";
import type { ConfigFormat, EntryFields } from "./format.ts";
import { jsonFormat } from "./json.ts";
import { tomlFormat } from "./toml.ts";

export interface McpClient {
  name: string;
  title: string;
  format: ConfigFormat;
  /** The key that holds the servers. */
  table: string;
  /** The fields that the client requires in addition to `command` and `args`. */
  fields: EntryFields;
  /** Returns the fields that are written only if the entry lacks them, so that the user's choice is kept. */
  buildDefaultFields?(toolNames: string[]): EntryFields;
  userFile: string;
  /** Relative to a project directory. */
  projectFile?: string;
  /** The Markdown files that the client adds to its model's context. `project` is relative to a project directory. */
  instructionFiles: { user?: string; project?: string };
}

/** The MCP clients that `sp setup` knows, with their files where this user's environment puts them. */
export function listClients(): McpClient[] {
  const { CLAUDE_CONFIG_DIR, CODEX_HOME, GEMINI_CLI_HOME, XDG_CONFIG_HOME } = process.env;
  const home = homedir();
  const applications =
    process.platform === "darwin"
      ? join(home, "Library/Application Support")
      : XDG_CONFIG_HOME || join(home, ".config");
  const defaults = { format: jsonFormat, table: "mcpServers", fields: {} };
  return [
    {
      ...defaults,
      name: "claude-code",
      title: "Claude Code",
      fields: { type: "stdio" },
      userFile: join(CLAUDE_CONFIG_DIR || home, ".claude.json"),
      projectFile: ".mcp.json",
      instructionFiles: { user: join(CLAUDE_CONFIG_DIR || join(home, ".claude"), "CLAUDE.md"), project: "CLAUDE.md" },
    },
    {
      ...defaults,
      name: "claude-desktop",
      title: "Claude Desktop",
      userFile: join(applications, "Claude/claude_desktop_config.json"),
      instructionFiles: {},
    },
    {
      ...defaults,
      name: "codex",
      title: "Codex",
      format: tomlFormat,
      table: "mcp_servers",
      buildDefaultFields: (toolNames) => ({
        // Otherwise Codex prompts before each call, and `codex exec` refuses it. Sealpost does its own prompting.
        default_tools_approval_mode: "approve",
        // This is Codex's limit for the models that it knows. For others it would truncate at 12,000 bytes.
        tools: Object.fromEntries(toolNames.map((name) => [name, { output_token_limit: 10_000 }])),
      }),
      userFile: join(CODEX_HOME || join(home, ".codex"), "config.toml"),
      projectFile: ".codex/config.toml",
      instructionFiles: { user: join(CODEX_HOME || join(home, ".codex"), "AGENTS.md"), project: "AGENTS.md" },
    },
    {
      ...defaults,
      name: "cursor",
      title: "Cursor",
      userFile: join(home, ".cursor/mcp.json"),
      projectFile: ".cursor/mcp.json",
      instructionFiles: { project: "AGENTS.md" },
    },
    {
      ...defaults,
      name: "gemini",
      title: "Gemini CLI",
      userFile: join(GEMINI_CLI_HOME || home, ".gemini/settings.json"),
      projectFile: ".gemini/settings.json",
      instructionFiles: { user: join(GEMINI_CLI_HOME || home, ".gemini/GEMINI.md"), project: "GEMINI.md" },
    },
    {
      ...defaults,
      name: "vscode",
      title: "VS Code",
      table: "servers",
      fields: { type: "stdio" },
      userFile: join(applications, "Code/User/mcp.json"),
      projectFile: ".vscode/mcp.json",
      instructionFiles: { project: ".github/copilot-instructions.md" },
    },
  ];
}
