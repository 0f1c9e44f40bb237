import { parseJson } from "../system/json.ts";

/** One line of indented JSON. `key` and `value` have the spelling of the source text. */
export interface JsonLine {
  depth: number;
  /** The quoted key, if the line starts a member of an object. */
  key?: string;
  /** A scalar, an empty container or one bracket, with the comma that follows it. */
  value: string;
  /** Whether the object has another member with this key. Parsers differ in which one they use. */
  isDuplicateKey?: boolean;
  /** On a line that opens a container, the index of the line that closes it. */
  endIndex?: number;
}

/** Deeper JSON is not indented, so that the output stays proportional to the input. */
const MAX_DEPTH = 32;
/** Splits valid JSON into strings, empty containers, punctuation and other scalars. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * Indents `text`, changing only the whitespace between tokens: duplicate keys, key order, digits and escapes are
 * retained. Returns undefined unless `text` is a valid JSON object or array of at most `MAX_DEPTH` levels.
 */
export function formatJsonLines(text: string): JsonLine[] | undefined {
  if (!/^\s*[{[]/.test(text) || parseJson(text) === undefined) return undefined;
  const tokens = text.match(TOKEN) ?? [];
  const lines: JsonLine[] = [];
  const containers: { opening: JsonLine; members: Map<string, JsonLine> }[] = [];
  for (const [index, token] of tokens.entries()) {
    if (token === "," || token === ":" || tokens[index + 1] === ":") continue;
    const closed = token === "}" || token === "]" ? containers.pop() : undefined;
    if (closed) closed.opening.endIndex = lines.length;
    const value = token.startsWith('"') ? token : token.replace(/\s+/, "");
    const line: JsonLine = { depth: containers.length, value: tokens[index + 1] === "," ? `${value},` : value };
    lines.push(line);
    const members = containers.at(-1)?.members;
    if (members && tokens[index - 1] === ":") {
      line.key = tokens[index - 2] ?? "";
      const name: string = JSON.parse(line.key);
      const earlier = members.get(name);
      if (earlier) earlier.isDuplicateKey = line.isDuplicateKey = true;
      members.set(name, line);
    }
    if (token === "{" || token === "[") containers.push({ opening: line, members: new Map() });
    if (containers.length > MAX_DEPTH) return undefined;
  }
  return lines;
}
