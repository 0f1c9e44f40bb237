// A pattern selects members of a fleet. Its comma-separated terms are names, globs with `*`, and exclusions with `!`.
import { createInvalidRequestError, SealpostError } from "../errors/errors.ts";
import { escapeInvisible } from "../system/text.ts";
import { formatList } from "./messages.ts";

/** Fits 1,000 names of the maximum length. */
export const MAX_PATTERN_LENGTH = 66_000;
/** Each glob is matched against every member. */
const MAX_GLOB_COUNT = 100;

/** Returns whether `text` is a pattern, as opposed to one member's name. */
export function isMemberPattern(text: string): boolean {
  return /[*,!]/.test(text);
}

/** Returns `names` in alphabetical order, with web-2 before web-10. */
export function sortMemberNames(names: string[]): string[] {
  return names.toSorted(new Intl.Collator("en", { numeric: true }).compare);
}

/** Returns the fleet and the pattern in `name` if it has the form `fleet/PATTERN`. */
export function splitFleetPattern(name: string): { fleet: string; pattern: string } | undefined {
  const slashIndex = name.indexOf("/");
  if (slashIndex < 0 || !isMemberPattern(name)) return undefined;
  return { fleet: name.slice(0, slashIndex), pattern: name.slice(slashIndex + 1) };
}

/**
 * Returns the `memberNames` that `pattern` selects, each once, in the order of its terms. An exclusion applies wherever
 * it stands. Throws for a term that matches no member, so that a misspelled exclusion does not include its host.
 */
export function selectMembers(pattern: string, memberNames: string[]): string[] {
  const terms = [...new Set(pattern.split(",").map((term) => term.trim()))].filter(Boolean);
  if (pattern.length > MAX_PATTERN_LENGTH || terms.filter((term) => term.includes("*")).length > MAX_GLOB_COUNT) {
    const message = `A host pattern is limited to ${MAX_PATTERN_LENGTH} characters and ${MAX_GLOB_COUNT} terms with *.`;
    throw new SealpostError("too_large", message, "Shorten the pattern.");
  }
  const knownNames = new Set(memberNames);
  const [included, excluded] = [new Set<string>(), new Set<string>()];
  for (const term of terms) {
    const glob = term.replace(/^!\s*/, "");
    const parts = glob.split(/\*+/);
    const matches = parts.length > 1 ? memberNames.filter((name) => matchesGlob(parts, name)) : [glob];
    if (!knownNames.has(matches[0] ?? "")) {
      const message = `${escapeInvisible(term.slice(0, 100))} matches no host of the fleet.`;
      throw createInvalidRequestError(message, `Correct the pattern. The hosts are ${formatList(memberNames)}.`);
    }
    for (const name of matches) (glob === term ? included : excluded).add(name);
  }
  const selected = [...included].filter((name) => !excluded.has(name));
  if (selected.length > 0) return selected;
  throw createInvalidRequestError("The host pattern selects no host.", "Include a host, as in *,!web-3.");
}

/** `parts` are the two or more literals around the wildcards. The leftmost match of each needs no backtracking. */
function matchesGlob(parts: string[], name: string): boolean {
  const [prefix = "", suffix = ""] = [parts[0], parts.at(-1)];
  if (parts.length > name.length + 2 || !name.startsWith(prefix)) return false;
  let offset = prefix.length;
  for (const part of parts.slice(1, -1)) {
    const index = name.indexOf(part, offset);
    if (index < 0) return false;
    offset = index + part.length;
  }
  return name.slice(offset).endsWith(suffix);
}
