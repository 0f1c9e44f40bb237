import { isWildcardCandidate, type SuggestedRule } from "../../channel-api/suggestion.ts";
import { quoteArgv, splitCommandLine } from "../../system/shell-quoting.ts";
import { DIAGNOSIS_FILTERS } from "./diagnosis.ts";
import { listUnmatchedIndexes, parsePipeline } from "./pipeline.ts";
import { compileSshRule, findStrictMatch, matchesLoosely } from "./rules.ts";
import type { SshConnection } from "./types.ts";

/** The suffix of a plan's `detail` for a command with standard input. */
const INPUT_SUFFIX = / # standard input: \d+ bytes, SHA-256 \w+$/;

/**
 * No command is known to be a read, so the rule is for `ask`, unless it is one of `DIAGNOSIS_FILTERS`. A pipeline gets
 * a rule only if that one rule admits it.
 */
export function suggestRule(connection: SshConnection, command: string): SuggestedRule | undefined {
  const pipeline = parsePipeline(splitCommandLine(command));
  const isOperationsOnly = connection.allow.length + connection.ask.length === 0;
  if (!pipeline || isOperationsOnly) return undefined;
  const [commandIndex = 0] = listUnmatchedIndexes(connection, pipeline);
  const argv = pipeline[commandIndex] ?? [];
  const filter = commandIndex > 0 ? findStrictMatch(DIAGNOSIS_FILTERS.map(compileSshRule), argv) : undefined;
  // A quoted `|` is a pipeline that was passed to `sp ssh` as several arguments.
  if (argv.includes("|")) return undefined;
  if (!filter && argv.some((argument) => argument.includes("*"))) return undefined;
  // No argument contains a `*`, so each one in the quoted text is a wildcard.
  const placeholders = argv.map((argument, index) => (isWildcardCandidate(argv, index) ? "*" : argument));
  const rule = filter ?? compileSshRule(quoteArgv(placeholders).replaceAll("'*'", "*"));
  const [, member] = connection.name.split("/");
  return {
    call: { kind: "ssh", connection: connection.name, command },
    path: member === undefined ? ["ssh"] : ["ssh", "hosts", member],
    list: filter ? "filters" : "ask",
    rule: rule.text,
    currentRules: filter ? (connection.filters ?? []) : connection.ask,
    matchesCall: ({ detail }) =>
      splitCommandLine(detail.replace(INPUT_SUFFIX, "")).commands.some((tokens) =>
        matchesLoosely(
          rule,
          tokens.map(({ text }) => text),
        ),
      ),
  };
}
