// The `files:` rules of an SSH connection: `get PATH` and `put PATH`.
import { createDenyRuleError, formatScope } from "../../../catalog/messages.ts";
import { matchesPattern, type Pattern } from "../../../catalog/pattern.ts";
import { createInvalidRequestError, SealpostError } from "../../../errors/errors.ts";
import type { CopyDirection, SshConnection } from "../types.ts";

/** Linux's `PATH_MAX`, without the terminating NUL. */
const MAX_PATH_BYTES = 4095;
/** Files that a shell or sshd evaluates at login. */
const LOGIN_FILE_NAME =
  /^(authorized_keys2?|\.(bash_(profile|login|logout|aliases)|(ba|z|k|mk|c|tc)?shrc|z?(profile|login|logout)|zshenv|pam_environment|k5login|[rs]hosts))$/;
const LOGIN_FILE_LOCATION =
  /\/(\.ssh|\.(bash|zsh)rc\.d|\.config\/fish|etc\/(ssh|zsh|fish|profile(\.d)?|environment|(bash\.)?bashrc|csh\.\w+|z(shrc|shenv|profile|login|logout)))(\/|$)/;

/** `parts` holds the direction, then the path's segments. */
interface FileRule extends Pattern {
  text: string;
}

export interface FileRuleMatch {
  /** The `ask` rules that match or, if there is none, one `allow` rule. */
  rules: [string, ...string[]];
  needsApproval: boolean;
}

/** Returns the absolute `path` without `.` and empty segments. Throws `invalid_request`. */
export function normalizeRemotePath(path: string): string {
  const segments = path.split("/").filter((segment) => segment !== "" && segment !== ".");
  if (!path.startsWith("/")) {
    throw createInvalidRequestError("The remote path is not absolute.", "Start it with /. ~ is not expanded.");
  }
  // After a symbolic link, `..` does not cancel the previous segment, so it cannot be removed here.
  if (segments.includes("..")) throw createInvalidRequestError("The remote path contains `..`.", "Write it without.");
  // ssh2 decodes a name that is not UTF-8 with U+FFFD, and that text names another file.
  if (/[\p{Cc}\p{Cs}\ufffd]/u.test(path) || Buffer.byteLength(path) > MAX_PATH_BYTES) {
    const message = `The remote path must be UTF-8 text of at most ${MAX_PATH_BYTES} bytes, with no control character.`;
    throw createInvalidRequestError(message, "Correct it and retry.");
  }
  if (/\/\.?$/.test(path)) {
    throw createInvalidRequestError("The remote path names a directory.", "Name one file. In a rule, end it with **.");
  }
  return `/${segments.join("/")}`;
}

export function compileFileRule(input: string): FileRule {
  const [, verb, pathInput] = /^(get|put)\s+(.+)$/is.exec(input.trim()) ?? [];
  if (!verb || !pathInput) {
    throw createInvalidRequestError("A file rule is get or put, then a path.", "For example: get /var/log/app/**");
  }
  const [direction, path] = [verb.toLowerCase(), normalizeRemotePath(pathInput)];
  const segments = path.split("/").slice(1);
  const open = segments.at(-1) === "**";
  // `**` needs at least one segment, so that `put /srv/app/**` cannot create a file named /srv/app.
  if (open) segments.splice(-1, 1, "*");
  if (segments.some((segment) => segment !== "*" && segment.includes("*"))) {
    throw createInvalidRequestError(
      "* stands for a whole path segment, and ** only for the end.",
      "Name the file, or end the path with /* or /**.",
    );
  }
  const parts = [direction, ...segments.map((segment) => (segment === "*" ? null : segment))];
  return { text: `${direction} ${path}`, parts, open };
}

/** Returns the rules of `connection` that admit a copy of the normalized `path`. Throws `out_of_scope`. */
export function matchFileRules(connection: SshConnection, direction: CopyDirection, path: string): FileRuleMatch {
  const { name, files = { allow: [], ask: [] } } = connection;
  const items = [direction, ...path.split("/").slice(1)];
  const matchesStrictly = (rule: string): boolean => matchesPattern(compileFileRule(rule), items, () => true);
  const matchesLoosely = (rule: string): boolean => {
    const { parts, open } = compileFileRule(rule);
    return matchesPattern(
      { parts: parts.map((part) => part && foldCase(part)), open },
      items.map(foldCase),
      () => true,
    );
  };

  const denyRule = files.deny?.find(matchesLoosely);
  if (denyRule) throw createDenyRuleError(name, denyRule);
  const admittingRules = [...files.ask, ...files.allow].filter(matchesStrictly);
  if (!admittingRules[0]) {
    throw new SealpostError(
      "out_of_scope",
      `The path is out of scope. ${name} ${formatScope(files) || "has no file rules"}.`,
      "Do not retry. Stay within the scope, or ask your user to add a rule under files.",
    );
  }
  if (direction === "put" && isLoginFile(path) && admittingRules.every((rule) => rule.includes("*"))) {
    throw new SealpostError(
      "out_of_scope",
      "A shell or sshd evaluates that file at login, so a put needs a rule with its exact path.",
      "Do not retry. Tell your user what you needed and why.",
    );
  }
  const [askRule, ...otherAskRules] = files.ask.filter(matchesLoosely);
  return { rules: [askRule ?? admittingRules[0], ...otherAskRules], needsApproval: askRule !== undefined };
}

/** Some file systems ignore letter case and Unicode normalization, so the checks that restrict a copy do too. */
export function foldCase(text: string): string {
  return text.toUpperCase().toLowerCase().normalize("NFC");
}

function isLoginFile(path: string): boolean {
  const foldedPath = foldCase(path);
  return (
    LOGIN_FILE_NAME.test(foldedPath.slice(foldedPath.lastIndexOf("/") + 1)) || LOGIN_FILE_LOCATION.test(foldedPath)
  );
}
