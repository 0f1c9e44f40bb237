import type { Command } from "commander";
import { registerAgentCommands } from "./commands/agent.ts";
import { registerApprovalCommands } from "./commands/approval.ts";
import { registerAuditCommands } from "./commands/audit.ts";
import { registerCatalogCommands } from "./commands/catalog.ts";
import { registerConsoleCommand } from "./commands/console.ts";
import { registerHostCommands } from "./commands/host.ts";
import { registerRunCommand } from "./commands/run.ts";
import { registerSecretCommands } from "./commands/secret.ts";
import { registerServiceCommands } from "./commands/service.ts";
import { registerSetupCommands } from "./commands/setup.ts";
import { registerStartCommands } from "./commands/start.ts";
import { registerStatusCommands } from "./commands/status.ts";
import { registerVaultCommands } from "./commands/vault.ts";
import { createRoot } from "./root.ts";

const GROUPS = {
  "Start:": [registerStartCommands, registerStatusCommands, registerSetupCommands, registerServiceCommands],
  "Configure:": [registerCatalogCommands, registerSecretCommands, registerVaultCommands],
  "Decide:": [registerApprovalCommands, registerConsoleCommand],
  "Audit:": [registerAuditCommands],
  "Hosts:": [registerHostCommands],
  "For agents:": [registerAgentCommands, registerRunCommand],
};

export function createProgram(): Command {
  const root = createRoot();
  for (const [heading, registers] of Object.entries(GROUPS)) {
    root.commandsGroup(heading);
    for (const register of registers) register(root);
  }
  return root;
}
