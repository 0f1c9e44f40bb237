import { parse as parseToml, stringify, TomlError } from "smol-toml";
import { isObject } from "../../system/json.ts";
import { type ConfigFormat, createSyntaxError, detectLineEnding, type EntryFields } from "./format.ts";

/** A table's header, a key with its value, or a line that holds only a comment or space. */
interface Statement {
  text: string;
  kind: "header" | "value" | "other";
  /** The keys that lead to the table or the value. */
  path: string[];
}

export const tomlFormat: ConfigFormat = { parse, set, remove };

function parse(text: string): unknown {
  try {
    return parseToml(text, { integersAsBigInt: "asNeeded" });
  } catch (error) {
    throw error instanceof TomlError ? createSyntaxError("TOML", error.line) : error;
  }
}

function set(text: string, table: string, name: string, fields: EntryFields): string {
  const eol = detectLineEnding(text);
  const lines = formatAssignments(fields).join(eol) + eol;
  const statements = splitStatements(text);
  const header = statements.find(
    ({ kind, path }) => kind === "header" && path.length === 2 && hasPrefix(path, [table, name]),
  );
  if (!header) {
    const rest = remove(text, table, name);
    const gap = rest === "" ? "" : eol.repeat(rest.endsWith("\n") ? 1 : 2);
    return `${rest}${gap}[${table}.${name}]${eol}${lines}`;
  }
  const retained = statements.filter(
    ({ path }) => !Object.keys(fields).some((key) => hasPrefix(path, [table, name, key])),
  );
  return retained.map((item) => (item === header ? item.text.trimEnd() + eol + lines : item.text)).join("");
}

/** Uses dotted keys, because a nested table's header would also capture the user's lines that follow it. */
function formatAssignments(fields: object): string[] {
  return Object.entries(fields).flatMap(([key, value]) =>
    isObject(value) ? formatAssignments(value).map((line) => `${key}.${line}`) : stringify({ [key]: value }).trimEnd(),
  );
}

function remove(text: string, ...path: string[]): string {
  const statements = splitStatements(text);
  const retained = statements.filter((item, index) => {
    const next = statements[index + 1];
    const isGapBeforeEntry = item.text.trim() === "" && next?.kind === "header" && hasPrefix(next.path, path);
    return !isGapBeforeEntry && !hasPrefix(item.path, path);
  });
  return retained.map((item) => item.text).join("");
}

/** The parser reports no positions, so each statement is found as the shortest run of lines that parses. */
function splitStatements(text: string): Statement[] {
  const statements: Statement[] = [];
  let table: string[] = [];
  let pending = "";
  for (const line of text.split(/(?<=\n)/)) {
    pending += line;
    const keys = getKeyPath(pending);
    if (!keys) continue;
    if (keys.length === 0) {
      statements.push({ text: pending, kind: "other", path: [] });
    } else if (pending.trimStart().startsWith("[")) {
      table = keys;
      statements.push({ text: pending, kind: "header", path: table });
    } else {
      statements.push({ text: pending, kind: "value", path: [...table, ...keys] });
    }
    pending = "";
  }
  return statements;
}

/** The chain of single keys in a statement, or undefined while the statement is incomplete. */
function getKeyPath(statement: string): string[] | undefined {
  let value: unknown;
  try {
    value = parse(statement);
  } catch {
    return undefined;
  }
  const keys: string[] = [];
  while (isObject(value) && Object.keys(value).length === 1) {
    keys.push(...Object.keys(value));
    value = Object.values(value)[0];
  }
  return keys;
}

function hasPrefix(path: string[], prefix: string[]): boolean {
  return prefix.every((key, index) => path[index] === key);
}
