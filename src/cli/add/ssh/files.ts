import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { getSystemCode } from "../../../errors/errors.ts";
import { escapeInvisible } from "../../../system/text.ts";
import { createFileError } from "../../files.ts";

/** Reads an OpenSSH `file`. As in ssh, a missing file is treated as empty. */
export function readSshFile(file: string): string {
  try {
    return new TextDecoder().decode(readFileSync(file));
  } catch (error) {
    const code = getSystemCode(error);
    if (code === "ENOENT" || code === "EISDIR") return "";
    throw createFileError(escapeInvisible(file), "read", error);
  }
}

export function isPattern(text: string): boolean {
  return /^!|[*?]/.test(text);
}

/** Returns whether `text` matches one of `patterns` and none of the negated (`!`) ones, as in OpenSSH. */
export function matchesList(patterns: string[], text: string): boolean {
  const excluded = patterns.some((pattern) => pattern.startsWith("!") && matchesWildcard(pattern.slice(1), text));
  return !excluded && patterns.some((pattern) => matchesWildcard(pattern, text));
}

/** Supports `*` and `?`. Backtracks only to the last `*`, so matching never takes exponential time. */
export function matchesWildcard(pattern: string, text: string): boolean {
  let patternIndex = 0;
  let textIndex = 0;
  let lastStar: { patternIndex: number; textIndex: number } | undefined;
  while (textIndex < text.length) {
    const expected = pattern[patternIndex];
    if (expected === "*") {
      patternIndex += 1;
      lastStar = { patternIndex, textIndex };
    } else if (expected === "?" || expected === text[textIndex]) {
      patternIndex += 1;
      textIndex += 1;
    } else if (lastStar) {
      lastStar.textIndex += 1;
      ({ patternIndex, textIndex } = lastStar);
    } else {
      return false;
    }
  }
  return /^\**$/.test(pattern.slice(patternIndex));
}

/** Returns the matches of `path` sorted and without hidden files, as glob(3) does. */
export function expandGlob(path: string): string[] {
  let paths = ["/"];
  for (const part of path.split("/")) {
    const matchesPart = (name: string): boolean =>
      matchesWildcard(part, name) && name.startsWith(".") === part.startsWith(".");
    const listMatches = (directory: string): string[] =>
      isPattern(part) ? listEntries(directory).filter(matchesPart) : [part];
    paths = paths.flatMap((directory) => listMatches(directory).map((name) => join(directory, name)));
  }
  return paths;
}

function listEntries(directory: string): string[] {
  try {
    return readdirSync(directory).sort();
  } catch {
    return [];
  }
}
