import { getFleetName, listMembers } from "../../catalog/names.ts";
import type { Catalog, Operation } from "../../catalog/types.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { fillTemplate, listPlaceholders, type ParamSpec } from "../../host-protocol/params.ts";
import { escapeInvisible } from "../../system/text.ts";
import { parseEscalation } from "./privilege.ts";
import type { SshConnection } from "./types.ts";

const MAX_RULES_PER_OPERATION = 256;

/** Returns sudoers rules with exact arguments for the operations that run sudo on an ssh connection, fleet or member. */
export function generateSudoers(catalog: Catalog, connection: string): string {
  const members = listMembers(catalog, connection).filter((member) => member.channel === "ssh");
  if (members.length === 0) {
    const hint = "Name an ssh connection. For a host connection, run sp-host sudoers on the host.";
    throw createInvalidRequestError(`${escapeInvisible(connection)} is not an ssh connection.`, hint);
  }
  const lines = [
    `# Sealpost: ${connection}. Check with visudo -cf FILE, then install in /etc/sudoers.d with mode 0440.`,
  ];
  for (const operation of catalog.operations.values()) {
    const hosts = members.filter(({ name }) => [name, getFleetName(name)].includes(operation.connection));
    const rules = new Set(hosts.flatMap((host) => generateRules(operation, host)));
    if (rules.size > 0) lines.push("", `# ${operation.name}`, ...rules);
  }
  if (lines.length === 1) lines.push("# None of its operations runs sudo.");
  return `${lines.join("\n")}\n`;
}

function generateRules(operation: Operation, host: SshConnection): string[] {
  const escalation = "run" in operation.does ? parseEscalation(operation.does.run) : undefined;
  if (escalation?.tool !== "sudo") return [];
  const explainOmission = (reason: string): string[] => [`# No rule for ${operation.name}: ${reason}`];
  const [program = "", ...args] = escalation.command;
  if (!/^(\/[\w.+@-]+)+$/.test(program)) return explainOmission("write its program as a plain absolute path.");

  const specs = { ...operation.params };
  if (host.name !== operation.connection) specs.host = { enum: [host.name.slice(operation.connection.length + 1)] };
  const usedNames = new Set(args.flatMap(listPlaceholders));
  let combinations: Record<string, string>[] = [{}];
  for (const [name, spec] of Object.entries(specs).filter(([param]) => usedNames.has(param))) {
    const values = listParamValues(spec);
    if (!values || values.length * combinations.length > MAX_RULES_PER_OPERATION) {
      return explainOmission(`the values of ${name} cannot be listed. Use an enum, or sp-host.`);
    }
    combinations = combinations.flatMap((combination) => values.map((value) => ({ ...combination, [name]: value })));
  }
  const commands = combinations.map((combination) => args.map((argument) => fillTemplate(argument, combination)));
  // sudo joins the arguments with spaces, and reads the result as a glob or a regular expression.
  if (commands.flat().some((argument) => !/^[!-~]+$/.test(argument) || /[*?[\]\\"^]/.test(argument))) {
    return explainOmission(
      "sudo cannot match an argument exactly if it is empty or holds a space, a quote or a wildcard.",
    );
  }
  const prefix = `${quoteAccountName(host.user)} ALL=(${quoteAccountName(escalation.user)}) NOPASSWD: ${program}`;
  // With no arguments a rule would admit any; "" admits none.
  return commands.map((argv) => `${prefix} ${argv.join(" ").replace(/[,:=#]/g, "\\$&") || '""'}`);
}

function listParamValues(spec: ParamSpec): string[] | undefined {
  if ("enum" in spec) return spec.enum;
  if ("boolean" in spec) return ["true", "false"];
  if (!("integer" in spec) || spec.integer.max - spec.integer.min >= MAX_RULES_PER_OPERATION) return undefined;
  const { min, max } = spec.integer;
  return Array.from({ length: max - min + 1 }, (_, index) => String(min + index));
}

/** sudoers reads an unquoted upper-case `name` as an alias. */
function quoteAccountName(name: string): string {
  return /^[a-z_][a-z\d_.-]*$/.test(name) ? name : `"${name}"`;
}
