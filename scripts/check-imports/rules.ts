// The import rules of src/, as data. Paths are relative to src/, and a path also matches everything below it.

/** From top to bottom. A file may import from its own directory, its own row, and any lower row. */
export const LAYERS = [
  ["cli"],
  ["frontends"],
  ["console"],
  ["client"],
  ["daemon"],
  ["rotation"],
  ["channels"],
  ["gate"],
  ["approval"],
  ["catalog"],
  ["channel-api"],
  ["redact", "vault", "audit"],
  ["host-agent"],
  ["host-protocol"],
  ["protocol"],
  ["platform", "errors", "crypto", "system"],
];

export interface Restriction {
  importers: string[];
  forbidden: string[];
  /** Exceptions to `forbidden`. `*` matches one path segment. */
  allowed?: string[];
  reason: string;
}

/** Downward imports that are forbidden too. */
export const RESTRICTIONS: Restriction[] = [
  {
    importers: ["frontends", "console", "channels"],
    forbidden: ["vault"],
    reason: "only the daemon and the operator's commands open the vault",
  },
  {
    importers: ["frontends"],
    forbidden: ["channels"],
    allowed: ["channels/tools.ts", "channels/*/tool.ts"],
    reason: "a frontend imports only a channel's tool.ts",
  },
  {
    importers: ["daemon"],
    forbidden: ["channels"],
    // The files directly in channels/ are the registries.
    allowed: ["channels/*.ts"],
    reason: "the daemon reaches channels only through a registry",
  },
];

/** `sp-host` is one file that needs only Node and git. The files that it loads may import only these packages. */
export const HOST_AGENT = { directory: "host-agent", packages: ["re2js"] };

/** These must not contain a string literal that equals the name of a directory in src/channels. */
export const CHANNEL_NEUTRAL_DIRECTORIES = ["gate", "catalog", "daemon", "audit"];
