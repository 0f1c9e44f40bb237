import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { registerAgentCommands } from "./commands/agent.ts";
import { registerRunCommand } from "./commands/run.ts";
import { createRoot, runRoot } from "./root.ts";

// Agents start this program for each call, so only their commands are in this bundle. The others load on demand.

async function main(): Promise<void> {
  const root = createRoot();
  const [first, second, third] = process.argv.slice(2);
  const commandName = first === "--home" ? third : first?.startsWith("--home=") ? second : first;
  registerAgentCommands(root);
  registerRunCommand(root);
  if (root.commands.some((command) => command.name() === commandName)) return runRoot(root);
  const program: typeof import("./program.ts") = await import(pathToFileURL(join(__dirname, "program.js")).href);
  return runRoot(program.createProgram());
}

void main();
