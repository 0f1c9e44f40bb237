import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";

/** Returns the values of `key` in `section` of the git or npm configuration `file`. A missing file has none. */
export function readSettings(file: string, section: string, key: string): string[] {
  const values: string[] = [];
  let currentSection = "";
  for (const line of readLines(file)) {
    currentSection = /^\[(.*)\]/.exec(line)?.[1]?.toLowerCase() ?? currentSection;
    const [, name, quoted, unquoted] = /^(\w+)\s*=\s*(?:"(.*?)"|([^#;]*))/.exec(line) ?? [];
    if (currentSection === section && name?.toLowerCase() === key) values.push(quoted ?? unquoted?.trim() ?? "");
  }
  return values.filter(Boolean).map((value) => value.replace(/^~(?=\/)/, homedir));
}

/** Returns the trimmed lines of `file`, or none if it is unreadable. */
export function readLines(file: string): string[] {
  try {
    const text = statSync(file).isFile() ? readFileSync(file, "utf8") : "";
    return text.split("\n").map((line) => line.trim());
  } catch {
    return [];
  }
}
