import { basename } from "node:path";
import { isCommandInterpreter } from "../../host-protocol/programs.ts";

/** The parts of a command that starts with one of `ESCALATORS`. */
interface Escalation {
  tool: string;
  /** The account that `-u` names. */
  user: string;
  /** The program that it starts, and the arguments. */
  command: string[];
}

const ESCALATORS = new Set(["sudo", "sudoedit", "su", "doas", "pkexec", "run0"]);
const SHELL_KEYWORDS = new Set("! { if then else elif do while until exec command builtin eval".split(" "));
const PERMITTED_FLAG = /^(-[nHk]+|--non-interactive|--set-home|--no-ask-password|--disable-internal-agent)$/;

/** Returns whether `argv` runs one of `ESCALATORS`, directly or through a wrapper. `grep sudo FILE` does not. */
export function escalatesPrivilege(argv: string[]): boolean {
  const substitutions = argv.flatMap((argument) => argument.split(/\$\(|`/).slice(1));
  if (substitutions.some((substitution) => isEscalator(substitution.trim().split(/[\s)]/, 1)[0] ?? ""))) return true;
  const programIndex = argv.findIndex((argument) => !/^\w+=/.test(argument));
  const program = argv[programIndex];
  if (program === undefined) return false;
  if (!SHELL_KEYWORDS.has(program) && !isEscalator(program) && !isCommandInterpreter(program)) return false;
  return argv.slice(programIndex).some((argument) => argument.split(/[\s|&;<>()`'"]+/).some(isEscalator));
}

/** Returns undefined unless `first` is one of `ESCALATORS`. An unrecognized option becomes `command[0]`. */
export function parseEscalation([first = "", ...rest]: string[]): Escalation | undefined {
  if (!isEscalator(first)) return undefined;
  let user = "root";
  for (let option = rest[0]; option?.startsWith("-"); option = rest[0]) {
    const inlineUser = /^(?:-u|--user=)(.+)$/.exec(option)?.[1];
    if (option === "-u" || option === "--user") user = rest.splice(1, 1)[0] ?? "";
    else if (inlineUser !== undefined) user = inlineUser;
    else if (option !== "--" && !PERMITTED_FLAG.test(option)) break;
    rest.shift();
    if (option === "--") break;
  }
  return { tool: basename(first), user, command: rest };
}

function isEscalator(program: string): boolean {
  return ESCALATORS.has(basename(program));
}
