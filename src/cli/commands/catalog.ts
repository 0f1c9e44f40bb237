import { type Command, Option } from "commander";
import { collectNames, collectValues, parseLayerName, parseNames, parseNonEmpty } from "../arguments.ts";
import { explainCall } from "../explain.ts";
import { addOperatorCommand, withDaemon } from "../operator.ts";

export function registerCatalogCommands(root: Command): void {
  addOperatorCommand(
    root,
    "add [preset] [url]",
    "add a connection, interactively",
    "sp add",
    "sp add github",
    "sp add ssh",
    "sp add mcp https://mcp.example.com/mcp",
  ).action(async (preset, url, _options, command) => {
    const { addConnection } = await import("../add/add.ts");
    await withDaemon(command, (daemon) => addConnection(daemon, preset, url));
  });

  addOperatorCommand(
    root,
    "apply <file>",
    "show what a catalog widens and narrows, then apply it",
    "sp apply sealpost.yaml",
    "sp apply team.yaml --layer team",
  )
    .option("--layer <name>", "replace this layer instead of the default one; an empty file removes it", parseLayerName)
    .option("--confirm <ids>", "confirm these pairs of reference and destination, which --yes does not", collectNames)
    .option("--yes", "skip the confirmation")
    .action(async (file, _options, command) => {
      const { applyCatalog } = await import("../catalog.ts");
      await applyCatalog(command, file);
    });

  addOperatorCommand(
    root,
    "pin [connection]",
    "fetch the tool definitions of MCP servers, show what has changed, and pin them",
    "sp pin tracker-triage-prod",
  )
    .option("--reinstall", "replace the copy of a local server's package first")
    .option("--yes", "skip the confirmation")
    .action(async (name, options, command) => {
      const { pinTools } = await import("../pin.ts");
      const names = name === undefined ? undefined : [name];
      if (!(await withDaemon(command, (daemon) => pinTools(daemon, options, names)))) process.exitCode = 1;
    });

  const config = addOperatorCommand(
    root,
    "config",
    "print the active catalog",
    "sp config > sealpost.yaml",
    "sp config --sudoers api-02-helpers-prod",
  )
    .option("--layer <name>", "print this layer instead of the default one", parseLayerName)
    .option("--sudoers <connection>", "print the sudoers rules that its operations need instead", parseNonEmpty)
    .option("--json", "print JSON")
    .action(async (options, command) => {
      const { printConfig } = await import("../catalog.ts");
      await withDaemon(command, (daemon) => printConfig(daemon, options));
    });

  addOperatorCommand(
    config,
    "edit [draft]",
    "edit the catalog in $VISUAL or $EDITOR, then review and apply it; or continue with an earlier draft",
    "sp config edit",
  )
    .option("--layer <name>", "edit this layer instead of the default one", parseLayerName)
    .action(async (draft, _options, command) => {
      const { editCatalog } = await import("../config-edit.ts");
      await withDaemon(command, (daemon) => editCatalog(daemon, draft, command.optsWithGlobals().layer));
    });

  addOperatorCommand(
    root,
    "suggest",
    "print the catalog with the narrowest rules that would admit the refusals of the last 24 hours",
    "sp suggest",
    "sp suggest --accept",
  )
    .option("--layer <name>", "print this layer, and propose rules only for it", parseLayerName)
    .option("--accept [ids...]", "show each rule and ask whether to add it, or add the rules with these ids")
    .addOption(new Option("--json", "print the rules as JSON").conflicts("accept"))
    .action(async (options, command) => {
      const { suggestRules } = await import("../suggest.ts");
      await withDaemon(command, (daemon, operator) => suggestRules(daemon, operator, options));
    });

  addOperatorCommand(
    root,
    "explain <call...>",
    "print the authorization decision for a call, without executing it",
    "sp explain http repo-release-prod POST /repos/acme/api/releases",
    "sp explain ssh api-02-diagnose-prod -- systemctl status nginx",
    "sp explain op create_release tag=v1.4.0",
  )
    .option("-H, --header <header>", "a request header", collectValues)
    .option("--body-file <file>", "the request's body; - reads standard input")
    .option("--write", "the SQL statement changes data")
    .option("--param <value>", "bind the next SQL parameter", collectValues)
    .option("--json", "print JSON")
    .action((argv, _options, command) => explainCall(command, argv));

  addOperatorCommand(
    root,
    "import <file>",
    "store the secrets in a .env file or an MCP client's configuration, or print a catalog for an OpenAPI 3 description",
    "sp import .env",
    "op inject -i .env.tpl | sp import -",
    "sp import openapi.yaml --only getOrder,cancelOrder > orders.yaml",
  )
    .option("--only <names>", "import only these variables or operations", parseNames)
    .option("--yes", "skip the confirmation")
    .option("--json", "print JSON")
    .action(async (file, options, command) => {
      const { importFile } = await import("../import/import.ts");
      await importFile(command, file, options);
    });
}
