// Reads one value from an external secret store, through the store's own CLI.
import { isUtf8 } from "node:buffer";
import { spawnSync } from "node:child_process";
import { parseSecretReference, type SecretReference, type StoreScheme } from "../../catalog/secret-reference.ts";
import { Secret } from "../../crypto/secret.ts";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { asObject, parseJson } from "../../system/json.ts";
import { escapeInvisible } from "../../system/text.ts";

/** Includes the time in which a person unlocks the store. */
const TIMEOUT_S = 120;
const MAX_OUTPUT_BYTES = 1024 * 1024;
const MAX_DIAGNOSTIC_LENGTH = 400;
/** These make `bw` wrap or omit its output, or exit with 0 after an error. */
const OUTPUT_VARIABLES = { BW_RESPONSE: undefined, BW_QUIET: undefined, BW_CLEANEXIT: undefined };

const UNLOCK_HINTS: Record<StoreScheme, string> = {
  op: "Check the reference, and unlock the 1Password app or run `op signin`.",
  bw: "Check the reference. To unlock for one command: BW_SESSION=$(bw unlock --raw) sp secret sync",
  pass: "Check the reference, and that `pass show` can decrypt the entry.",
  vault: "Check the reference and the server's address, and log in with `vault login` or `bao login`.",
};

/** One command's access to the stores. */
export class StoreReader {
  #hasSyncedBitwarden = false;

  /** Returns the value at `referenceText`. Throws a `SealpostError` that contains no part of any value. */
  readValue(referenceText: string): Secret {
    const reference = parseSecretReference(referenceText);
    const value = this.#readField(reference);
    if (typeof value === "string" && value.trim() !== "") return new Secret(value);
    throw createInvalidRequestError("The field is missing, is empty or is not text.", "Check the reference.");
  }

  #readField(reference: SecretReference): unknown {
    const { scheme, path, field } = reference;
    switch (scheme) {
      case "op":
        return runStoreProgram(scheme, ["op"], ["read", "--no-newline", `op://${path}`]);
      case "bw":
        // `bw get` reads a local copy, which lacks a colleague's change until `bw sync`.
        if (!this.#hasSyncedBitwarden) runStoreProgram(scheme, ["bw"], ["--nointeraction", "sync"]);
        this.#hasSyncedBitwarden = true;
        return readBitwardenField(reference);
      case "pass":
        return readPassEntry(reference);
      case "vault": {
        const programs = process.env.BAO_ADDR ? ["bao", "vault"] : ["vault", "bao"];
        return parseJson(
          runStoreProgram(scheme, programs, ["kv", "get", "-format=json", `-field=${field}`, "--", path]),
        );
      }
    }
  }
}

function readBitwardenField({ scheme, path, field = "password" }: SecretReference): unknown {
  const item = asObject(parseJson(runStoreProgram(scheme, ["bw"], ["--nointeraction", "get", "item", "--", path])));
  // `bw get` also accepts a search term, which could select another item than the one that the operator confirmed.
  if (![item.id, item.name].some((key) => typeof key === "string" && key.toLowerCase() === path.toLowerCase())) {
    throw createInvalidRequestError(`No Bitwarden item has exactly the name or ID ${path}.`, "Use the item's ID.");
  }
  const { username, password } = asObject(item.login);
  const builtInFields = Object.entries({ username, password, notes: item.notes }).map(([name, value]) => ({
    name,
    value,
  }));
  const matches = [...builtInFields, ...(Array.isArray(item.fields) ? item.fields.map(asObject) : [])].filter(
    ({ name, value }) => name === field && value,
  );
  if (matches.length <= 1) return matches[0]?.value;
  throw createInvalidRequestError(`The item has ${matches.length} fields named ${field}.`, "Rename all but one.");
}

/** By the convention of pass, the first line is the password and the others are notes. */
function readPassEntry({ scheme, path, field }: SecretReference): string {
  const entry = runStoreProgram(scheme, ["pass"], ["show", "--", path]);
  const [firstLine = ""] = entry.split("\n", 1);
  // For a directory, `pass show` succeeds and prints its path and a tree.
  if (firstLine === path) throw createInvalidRequestError(`${path} is a directory of pass.`, "Name an entry in it.");
  if (field === "all") return entry;
  if (!/^(-----BEGIN |\{\s*$)/.test(firstLine)) return firstLine;
  throw createInvalidRequestError("The entry is a document of several lines.", "End the reference with #all.");
}

/** Runs the first of `programs` that is installed, with no shell, and returns its standard output. */
function runStoreProgram(scheme: StoreScheme, programs: string[], args: string[]): string {
  for (const program of programs) {
    const { error, status, signal, stdout, stderr } = spawnSync(program, args, {
      // GnuPG and `op` find the terminal for their prompts through standard input.
      stdio: [process.stdin.isTTY ? "inherit" : "ignore", "pipe", "pipe"],
      env: { ...process.env, ...OUTPUT_VARIABLES },
      timeout: TIMEOUT_S * 1000,
      maxBuffer: MAX_OUTPUT_BYTES,
    });
    const cause = getSystemCode(error);
    if (cause === "ENOENT") continue;
    if (cause === "ENOBUFS") {
      throw new SealpostError("too_large", `\`${program}\` printed more than 1 MiB.`, "Check the reference.");
    }
    if (cause === "ETIMEDOUT") {
      throw new SealpostError("timeout", `\`${program}\` did not finish in ${TIMEOUT_S} s.`, UNLOCK_HINTS[scheme]);
    }
    if (cause || status !== 0) {
      const diagnostic = (stderr?.toString() ?? "").replace(/\s+/g, " ").trim().slice(0, MAX_DIAGNOSTIC_LENGTH);
      const message = `\`${program}\` failed (${cause ?? signal ?? `status ${status}`}): ${diagnostic || "no message"}`;
      throw new SealpostError("unreachable", escapeInvisible(message), UNLOCK_HINTS[scheme]);
    }
    if (isUtf8(stdout)) return stdout.toString();
    throw createInvalidRequestError("The value is not UTF-8 text.", "Store it in a text encoding, such as PEM.");
  }
  throw createInvalidRequestError(
    `A ${scheme}:// reference needs the program \`${programs.join("` or `")}\`, which is not on PATH.`,
    "Install it, or enter the value with `sp secret set NAME`.",
  );
}
