import type { HttpAction } from "./types.ts";

const REF_UPDATE_COMMAND = /^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) (.+)$/s;
/** Enough for about 500 refs. An overview contains every open approval prompt, and must fit in one frame. */
const MAX_PARSED_BYTES = 64 * 1024;

/** Returns the ref updates and options of a git push, for its approval prompt. Empty for any other action. */
export function describePush(action: HttpAction): string[] {
  if (!action.body || !/^[^?]*\/git-receive-pack(\?|$)/.test(action.path)) return [];
  const commands = readCommands(action);
  const notes = commands.lines.map(describeCommand);
  // Options can start a pipeline or merge a request.
  const options =
    commands.rest && hasOptions(commands.lines) ? readPktLines(commands.rest) : { lines: [], rest: commands.rest };
  notes.push(...options.lines.map((line) => `git push option: ${line}`));
  return options.rest ? notes : [...notes, "Not all of this git push could be read."];
}

/** Returns the refs that a push creates or moves. Undefined if it does anything else, or cannot be read completely. */
export function listUpdatedRefs(action: HttpAction): string[] | undefined {
  const { lines, rest } = readCommands(action);
  if (!rest || lines.length === 0 || hasOptions(lines)) return undefined;
  const refs: string[] = [];
  for (const line of lines) {
    // A push from a shallow clone first lists its boundary commits.
    if (/^shallow [0-9a-f]{40,64}$/.test(line)) continue;
    const [, , to = "", ref] = REF_UPDATE_COMMAND.exec(line.split("\0")[0] ?? "") ?? [];
    if (ref === undefined || /^0+$/.test(to)) return undefined;
    refs.push(ref);
  }
  return refs.length > 0 ? refs : undefined;
}

function readCommands({ body, headers }: HttpAction): ReturnType<typeof readPktLines> {
  if (!body || headers["content-encoding"] !== undefined) return { lines: [] };
  return readPktLines(body.head.subarray(0, MAX_PARSED_BYTES));
}

function hasOptions(commandLines: string[]): boolean {
  return commandLines.some((line) => /^[^\0]*\0.*push-options/s.test(line));
}

/** Returns the pkt-lines in `bytes` before the first flush packet. `rest` is absent if there is none. */
function readPktLines(bytes: Buffer): { lines: string[]; rest?: Buffer } {
  const lines: string[] = [];
  for (let offset = 0; ;) {
    const prefix = bytes.toString("latin1", offset, offset + 4);
    if (prefix === "0000") return { lines, rest: bytes.subarray(offset + 4) };
    const length = /^[0-9a-f]{4}$/i.test(prefix) ? Number.parseInt(prefix, 16) : 0;
    if (length <= 4 || offset + length > bytes.length) return { lines };
    lines.push(bytes.toString("utf8", offset + 4, offset + length).replace(/\n$/, ""));
    offset += length;
  }
}

function describeCommand(line: string): string {
  const [command = ""] = line.split("\0");
  const [, from = "", to = "", ref] = REF_UPDATE_COMMAND.exec(command) ?? [];
  if (ref === undefined) return `git: ${command}`;
  if (/^0+$/.test(to)) return `git push deletes ${ref}`;
  if (/^0+$/.test(from)) return `git push creates ${ref} at ${to.slice(0, 12)}`;
  return `git push moves ${ref} from ${from.slice(0, 12)} to ${to.slice(0, 12)}`;
}
