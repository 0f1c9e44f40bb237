import { basename } from "node:path";
import { overlapsPattern } from "../../catalog/pattern.ts";
import { isCommandInterpreter } from "../../host-protocol/programs.ts";
import { FALLBACK_RULE, getSshRules } from "./rules.ts";
import type { SshConnection } from "./types.ts";

const SLICING_PROGRAMS = new Set(["cut", "colrm", "dd", "fold", "rev", "tr"]);
/** Each also matches a combination of short options, and an abbreviated long one. */
const SLICING_OPTIONS = new Map([
  ["grep", /^(-[a-zA-Z]*o|--o)/],
  ["head", /^(-\w*c|--b)/],
  ["tail", /^([-+]\w*c|--b)/],
]);

export function listWarnings(connection: SshConnection): string[] {
  const { allow, ask, filters } = getSshRules(connection);
  const warnings: string[] = [];
  if (connection.allow.includes(FALLBACK_RULE))
    warnings.push("allows **, a whole shell. List the commands, or use ask.");
  for (const rule of allow) {
    const [program] = rule.parts;
    const hasWildcard = rule.open || rule.parts.includes(null);
    if (typeof program !== "string" || (hasWildcard && isCommandInterpreter(program))) {
      warnings.push(
        `allows ${rule.text}, and ${basename(program ?? "*")} can run other programs. Narrow it, or use ask.`,
      );
    }
    const bypassedRule = rule.open ? ask.find((askRule) => overlapsPattern(askRule, rule)) : undefined;
    if (bypassedRule) {
      warnings.push(
        `allows ${rule.text}, so an extra word gets past its ask rule ${bypassedRule.text}. Narrow the allow rule.`,
      );
    }
  }
  for (const { text, parts, open } of filters) {
    const program = basename(parts[0] ?? "");
    if (isCommandInterpreter(program)) {
      warnings.push(`has the filter ${text}, and ${program} can run or write its input. Move it to ask.`);
    } else if (open) {
      warnings.push(`has the filter ${text}, which admits any option and any file. List the options.`);
    } else if (slicesLines(program, parts.slice(1))) {
      warnings.push(`has the filter ${text}, which can print part of a secret, unmasked. Move it to ask.`);
    }
  }
  return warnings;
}

/** Recognizes common programs only. A null in `args` is a wildcard. */
function slicesLines(program: string, args: (string | null)[]): boolean {
  return SLICING_PROGRAMS.has(program) || args.some((argument) => SLICING_OPTIONS.get(program)?.test(argument ?? ""));
}
