import type { Command } from "commander";
import { isDatabaseUrl, parseDatabaseUrl } from "../add/sql/url.ts";
import { addDatabaseFromUrl } from "../add/sql/wizard.ts";
import { withDaemon } from "../operator.ts";
import { printNotice } from "../output.ts";
import { askYes } from "../questions.ts";
import type { Variable } from "./parsed-source.ts";

/** Offers each database URL in `variables` as a connection. Unless `isInteractive`, only names the command for it. */
export async function offerDatabases(command: Command, variables: Variable[], isInteractive: boolean): Promise<void> {
  for (const { name, value } of variables.filter((variable) => isDatabaseUrl(variable.value.reveal()))) {
    if (!isInteractive) {
      const engine = /^postgres/i.test(value.reveal()) ? "postgres" : "mysql";
      printNotice(`${name} is a database URL. To let agents query it, run \`sp add ${engine}\`.`);
    } else if (await askYes(`${name} is a database URL. Add it as a connection?`)) {
      await withDaemon(command, (daemon) => addDatabaseFromUrl(daemon, parseDatabaseUrl(value.reveal())));
    }
  }
}
