import { spawnSync } from "node:child_process";
import { existsSync, globSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { StoreScheme } from "../../catalog/secret-reference.ts";
import { hashBytes } from "../../crypto/digest.ts";
import type { LayerHealth } from "../../daemon/operator/vault-health.ts";
import { quoteArgv } from "../../system/shell-quoting.ts";
import { readText } from "../files.ts";
import { type CheckResult, createOkResult, createWarningResult } from "./check-result.ts";

const PROBE_TIMEOUT_MS = 5000;

interface StoreCheck {
  title: string;
  /** Matches the name of an environment variable that opens the store. */
  variablePattern?: RegExp;
  /** Returns another reason why a process of this user could read the store with no prompt. */
  findAccess?(): string | false;
  fix: string;
}

const STORE_CHECKS: Record<StoreScheme, StoreCheck> = {
  op: {
    title: "1Password",
    variablePattern: /^OP_(SERVICE_ACCOUNT_TOKEN|CONNECT_TOKEN|SESSION(_.*)?)$/,
    findAccess: () => runProbe("op", ["whoami"]) && "`op` is signed in",
    fix: "Run `op signout` after a sync, and unset its variables.",
  },
  bw: { title: "Bitwarden", variablePattern: /^BW_SESSION$/, fix: "Run `bw lock` after a sync, and unset BW_SESSION." },
  pass: {
    title: "pass",
    findAccess: () => canDecryptPassEntry() && "GnuPG decrypts an entry with no prompt",
    fix: "Give the key a passphrase, and run `gpgconf --reload gpg-agent` after a sync.",
  },
  vault: {
    title: "Vault or OpenBao",
    variablePattern: /^(VAULT|BAO)_TOKEN$/,
    findAccess: () => existsSync(join(homedir(), ".vault-token")) && "~/.vault-token exists",
    fix: "Remove the token, and pass one to a single command: VAULT_TOKEN=$(vault login -token-only …) sp secret sync",
  },
};

/** Compares each of `layers` with the files from which it was applied. */
export function checkLayers(layers: LayerHealth[]): Promise<CheckResult[]> {
  return Promise.all(
    layers.map(async ({ name, path, digests }) => {
      const fix = `Review and apply it: sp apply ${quoteArgv([path])} --layer ${name}`;
      for (const [file, digest] of digests) {
        const filePath = resolve(dirname(path), file);
        const text = await readText(filePath).catch(() => undefined);
        if (text === undefined) {
          const moveFix = `If it has moved, run \`sp apply FILE --layer ${name}\`.`;
          return createWarningResult(`${filePath}, of the layer ${name}, cannot be read.`, moveFix);
        }
        if (hashBytes(text) !== digest) {
          return createWarningResult(`${filePath} differs from the applied layer ${name}.`, fix);
        }
      }
      return createOkResult(`The layer ${name} matches ${path}.`);
    }),
  );
}

/** Warns for each store in `schemes` that an agent with this user's shell could read directly. */
export function checkStores(schemes: StoreScheme[]): CheckResult[] {
  return schemes.map((scheme) => {
    const { title, variablePattern, findAccess, fix } = STORE_CHECKS[scheme];
    const variable = Object.keys(process.env).find((name) => process.env[name] && variablePattern?.test(name));
    const reason = variable ? `${variable} is set` : findAccess?.();
    if (!reason) return createOkResult(`This shell has no open session of ${title}.`);
    return createWarningResult(`${title} is open to an agent that has a shell: ${reason}.`, fix);
  });
}

function canDecryptPassEntry(): boolean {
  const [entry] = globSync("**/*.gpg", { cwd: process.env.PASSWORD_STORE_DIR || join(homedir(), ".password-store") });
  const options = `${process.env.PASSWORD_STORE_GPG_OPTS ?? ""} --pinentry-mode=error`;
  return (
    entry !== undefined && runProbe("pass", ["show", "--", entry.slice(0, -4)], { PASSWORD_STORE_GPG_OPTS: options })
  );
}

/** Returns whether `program` succeeds. Its output is discarded, so no value enters this process. */
function runProbe(program: string, args: string[], env: NodeJS.ProcessEnv = {}): boolean {
  const options = { stdio: "ignore", timeout: PROBE_TIMEOUT_MS, env: { ...process.env, ...env } } as const;
  return spawnSync(program, args, options).status === 0;
}
