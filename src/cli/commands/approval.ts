import { type Command, Option } from "commander";
import { createPassphraseProof } from "../../approval/passphrase.ts";
import { getApprovalDigest } from "../../approval/window.ts";
import { OperatorClient } from "../../client/operator.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { formatProgram } from "../../protocol/prompt-rows.ts";
import type { Overview, SessionView } from "../../protocol/views.ts";
import { formatCount } from "../../system/text.ts";
import { addOperatorCommand, withDaemon } from "../operator.ts";
import { type Cell, formatTable, printNotice, printOutput, printResult } from "../output.ts";
import { printBody } from "../print-body.ts";
import { formatPrompt } from "../prompt-text.ts";
import { requireConfirmation } from "../questions.ts";
import { warnIfRestrictionsUnsaved } from "../restrictions.ts";
import { addCommand, getCommandHome } from "../root.ts";
import { createWatchLink } from "../watch/start.ts";
import { runWatch } from "../watch/watch.ts";
import { describeWindowChoice, listApprovalSections, parseWindowChoice } from "../windows.ts";

export function registerApprovalCommands(root: Command): void {
  addOperatorCommand(root, "watch", "approve or deny requests, and monitor sessions and calls", "sp watch").action(
    (options, command) => {
      if (!process.stdin.isTTY || !process.stdout.isTTY) {
        throw createInvalidRequestError(
          "`sp watch` needs a terminal.",
          "In a script, use `sp pending` and `sp approve`.",
        );
      }
      return createWatchLink(command).then((link) => runWatch(link, options.passphraseFile));
    },
  );

  addOperatorCommand(
    root,
    "pending",
    "list the pending and expired requests, and the open approval windows",
    "sp pending --json",
  )
    .option("--json", "print JSON")
    .addOption(new Option("--body <id>", "print the entire body of one request").conflicts("json"))
    .action(async (options, command) => {
      if (options.body) return withDaemon(command, (daemon) => printBody(daemon, options.body));
      await withDaemon(command, async (daemon) => {
        await daemon.call("refreshPrompts");
        const overview = await daemon.call("overview");
        printResult(options, overview.cards, () => formatPending(overview));
        const ids = overview.expired?.map(({ id }) => id) ?? [];
        if (!options.json && ids.length > 0) await daemon.call("dismissExpired", { ids });
      });
    });

  addOperatorCommand(
    root,
    "approve <id>",
    "show a request, and approve it",
    "sp approve r5f2c9a41d07be386",
    "sp approve r5f2c9a41d07be386 --for 15m",
  )
    .option("--for <duration>", "also open its rule for this session: for a time such as 15m, or `command`")
    .option("--scope <id>", "with --for: another scope that the request offers, such as migration")
    .option("--yes", "skip the confirmation")
    .action((id, options, command) =>
      withDaemon(command, async (daemon, { identity }) => {
        if (options.scope && !options.for) {
          throw createInvalidRequestError("--scope applies to an approval window.", "Add --for, such as --for 15m.");
        }
        const window = options.for === undefined ? undefined : parseWindowChoice(options.for, options.scope);
        const prompt = await daemon.call("card", { id });
        const windowTerms = window && describeWindowChoice(prompt, window);
        printOutput(formatPrompt(prompt));
        if (prompt.action?.body?.whole === false)
          printNotice(`To read the entire body: sp pending --body ${prompt.id} | less`);
        if (windowTerms) printOutput(`\nThis also opens a window ${windowTerms}`);
        await requireConfirmation("Approve?", options);
        const proof = createPassphraseProof(identity, getApprovalDigest(prompt.digest, window));
        await daemon.call("approve", { id: prompt.id, digest: prompt.digest, proof, window });
        printOutput(window ? "Approved. `sp status` lists the window, and `sp revoke` closes it." : "Approved.");
      }),
    );

  addOperatorCommand(
    root,
    "deny <id>",
    "deny a request, and block its session from repeating it",
    'sp deny r5f2c9a41d07be386 --note "Not during the freeze"',
  )
    .option("--note <text>", "a message for the agent")
    .option("--retry", "allow the agent to repeat the request")
    .action(async (id, { note, retry }, command) => {
      await withDaemon(command, (daemon) => daemon.call("deny", { id, note, retry }));
      printOutput("Denied.");
      if (!retry) await warnIfRestrictionsUnsaved(getCommandHome(command));
    });

  addOperatorCommand(root, "sessions", "list the sessions and their granted names", "sp sessions")
    .option("--json", "print JSON")
    .action(async (options, command) => {
      const { sessions } = await withDaemon(command, (daemon) => daemon.call("overview"));
      printResult(options, sessions, () =>
        sessions.length > 0
          ? formatTable([
              ["ID", "STATE", "PID", "CALLER", "DIRECTORY", "NAMES", "DENIED"],
              ...sessions.map(formatSessionRow),
            ])
          : "No sessions.",
      );
    });

  addCommand(
    root,
    "revoke [id]",
    "stop a session, a request or an approval window immediately; requires no passphrase",
    "sp revoke s3b91e0c4",
    "sp revoke --all",
  )
    .option("--all", "every session")
    .action(async (id, options, command) => {
      if ((id === undefined) === !options.all) {
        throw createInvalidRequestError("Pass either one id or --all.", "`sp status` lists the sessions.");
      }
      const daemon = await OperatorClient.connect(getCommandHome(command));
      const revoked = await daemon.callAndClose("revoke", { id });
      printOutput(`Revoked ${id ?? formatCount(revoked, "session")}.`);
      await warnIfRestrictionsUnsaved(getCommandHome(command));
    });

  addOperatorCommand(
    root,
    "reopen <session>",
    "clear a session's revocation and denials",
    "sp reopen s3b91e0c4",
  ).action(async (id, _options, command) => {
    await withDaemon(command, (daemon) => daemon.call("reopen", { id }));
    printOutput("Reopened. It may ask again.");
  });
}

function formatPending(overview: Overview): string {
  const { cards: prompts, queued_count: queuedCount = 0 } = overview;
  return [
    ...(prompts.length > 0 ? prompts.map(formatPrompt) : ["No request is pending."]),
    ...(queuedCount > 0 ? [`Queued behind these: ${formatCount(queuedCount, "request")}.`] : []),
    ...listApprovalSections(overview).map(({ heading, lines }) => [`${heading}:`, ...lines].join("\n  ")),
  ].join("\n\n");
}

function formatSessionRow({ id, state, caller, names, closed }: SessionView): Cell[] {
  return [id, state, caller.pid, formatProgram(caller), caller.directory, names.join(","), closed.join(", ")];
}
