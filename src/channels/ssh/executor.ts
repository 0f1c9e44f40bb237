import type { CheckResult, Completion, Executor, ExecutorEnvironment } from "../../channel-api/executor.ts";
import { copyFile } from "./files/transfer.ts";
import { runFilteredCommand } from "./filtered-command.ts";
import { SshPool } from "./pool.ts";
import type { CopyAction, SshAction } from "./types.ts";

export function createExecutor(environment: ExecutorEnvironment): Executor<SshAction | CopyAction> {
  const pool = environment.getService(SshPool);
  return {
    executeAction({ action }, context): Promise<Completion> {
      if ("step" in action) return copyFile(pool, action, context);
      if (action.stages) return runFilteredCommand(pool, action, action.stages, context);
      const { connection, command, timeoutS, body } = action;
      return pool.runCommand(connection, { command, timeoutS, input: body }, context);
    },
    async checkCredential({ action }, context): Promise<CheckResult> {
      await SshPool.testLogin(action.connection, context);
      return { verdict: "accepted", message: "logged in" };
    },
    [Symbol.asyncDispose]: async (): Promise<void> => pool.reset(),
  };
}
