// The paths that the sandbox treats specially. Unless stated otherwise, a relative path is in the home directory.

/** Mounted empty, because they contain other users' files and the sockets of services. */
export const EMPTY_DIRECTORIES = ["/home", "/root", "/run", "/var", "/mnt", "/media", "/srv"];

/** Mounted as an empty, writable tmpfs, which is discarded when the run ends. */
export const SCRATCH_DIRECTORIES = ["/tmp", "/var/tmp", ".cache", ".npm", ".local/state"];

/** Toolchains' default cache directories. Each is a tmpfs too, so no download reaches a program outside the sandbox. */
export const CACHE_DIRECTORIES = [
  ...[".cargo", "go/pkg", ".m2", ".gradle", ".yarn/berry", ".local/share/pnpm/store", ".bun/install/cache"],
  ...[".ivy2", ".nuget", ".bundle/cache", ".kube/cache"],
];

/** Readable even below an empty directory: programs, and settings that are not meant to contain credentials. */
export const READABLE_PATHS = [
  ...["/home/linuxbrew", "/run/current-system", "/var/lib/dpkg", "/var/lib/ca-certificates", "/var/cache/fontconfig"],
  ...[
    ".gitconfig",
    ".config/git/config",
    ".config/git/ignore",
    ".config/git/attributes",
    ".terminfo",
    ".tool-versions",
  ],
  ...[".nvm", ".volta", ".bun/install/global", ".pyenv", ".rbenv", ".rustup", ".asdf", ".sdkman/candidates"],
  ...["mise", "fnm", "pnpm", "pipx", "uv/python", "uv/tools", "claude"].map((name) => `.local/share/${name}`),
];

/** Always hidden, even below a visible directory. */
export const CREDENTIAL_PATHS = [
  ...[".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".pki", ".terraform.d", ".sealpost"],
  ...[".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token", ".Xauthority", ".mozilla"],
  ...[".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".local/share/keyrings"],
  ...["gh", "glab-cli", "gcloud", "op", "doctl", "hcloud", "rclone", "sops", "git/credentials"].map(getConfigPath),
  ...["google-chrome", "chromium"].map(getConfigPath),
  ...["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private", "/etc/sealpost"],
];

/**
 * A guarded file is one that programs outside the sandbox later load or execute. It is read-only if it exists, and
 * quarantined if it is created. A name that ends in a slash is a directory, which is created if it is missing.
 */
export const GUARDED_IN_WORKTREE = ["config.worktree", "commondir"];
export const GUARDED_IN_GIT = ["hooks/", "config", ...GUARDED_IN_WORKTREE];
export const GUARDED_IN_PROJECT = [
  ...[".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".envrc", ".husky"],
  ...[".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".cursor/mcp.json", ".cursor/hooks.json"],
  ...[".vscode/mcp.json", ".vscode/tasks.json", ".vscode/settings.json"],
];
/** Also guarded in an agent's state directory: scripts that its settings may run, such as a status line command. */
export const SCRIPT_NAME_PATTERN = /^(bin|scripts)$|\.(sh|bash|zsh|py|rb|[cm]?js|ts)$/;

export interface AgentState {
  directory: string;
  /** The environment variable that overrides `directory`. */
  variable?: string;
  /** `guardedNames` and `scratch` are relative to `directory`. */
  guardedNames: string[];
  scratch: string[];
  /** A file that the agent must write, but that also names programs to run. The sandbox gets a temporary copy. */
  copiedFile?: string;
}

/** Keyed by the name of the agent's executable. */
export const AGENTS = new Map<string, AgentState>([
  [
    "claude",
    {
      directory: ".claude",
      variable: "CLAUDE_CONFIG_DIR",
      guardedNames: [
        ...["settings.json", "settings.local.json", ".config.json", "CLAUDE.md"],
        ...["hooks/", "plugins/", "commands/", "agents/", "skills/", "rules/", "local/"],
      ],
      scratch: ["shell-snapshots", "session-env", "ide"],
      copiedFile: ".claude.json",
    },
  ],
  [
    "codex",
    {
      directory: ".codex",
      variable: "CODEX_HOME",
      guardedNames: ["config.toml", "hooks.json", "AGENTS.md", ".env", "rules/", "prompts/", "skills/", "packages/"],
      scratch: ["shell_snapshots", "tmp"],
    },
  ],
  [
    "gemini",
    {
      directory: ".gemini",
      guardedNames: ["settings.json", "GEMINI.md", ".env", "extensions/", "commands/", "tmp/bin"],
      scratch: [],
    },
  ],
]);

function getConfigPath(name: string): string {
  return `.config/${name}`;
}
