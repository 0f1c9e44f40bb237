import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { exportLog } from "../../audit/export.ts";
import { formatSignerKey } from "../../audit/keys.ts";
import { formatVerification, verifyLog } from "../../audit/verify.ts";
import { getAuditAccess, requestCheckpoint } from "../../client/log.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { OUTCOMES } from "../../protocol/views.ts";
import { formatCount } from "../../system/text.ts";
import { parseAge, parseInteger, parseNonEmpty, parseOutcome } from "../arguments.ts";
import { archiveLog, parseCutoff } from "../audit/archive.ts";
import { parseSequenceNumber, printLogStart, showLog } from "../audit/log.ts";
import { saveReaderKey } from "../audit/reader-key.ts";
import { addOperatorCommand, authenticateOperator, withDaemon } from "../operator.ts";
import { printNotice, printOutput, printResult, printWarnings } from "../output.ts";
import { withProgress } from "../progress.ts";
import { addCommand, getCommandHome } from "../root.ts";

const DEFAULT_LIMIT = 10_000;

export function registerAuditCommands(root: Command): void {
  const audit = addCommand(root, "audit", "verify, read, export and archive the log", "sp audit verify");

  addCommand(
    audit,
    "verify",
    "check the log's chain and signatures; needs no daemon and no passphrase",
    'sp audit verify --key "$(cat audit.pub)"',
  )
    .option("--file <file>", "an export, an archive or a witness's directory, instead of this home's log")
    .option("--key <key>", "pin the signer: the line that `sp audit key` prints")
    .option("--witness <witness>", "compare with this git remote or directory")
    .option("--json", "print JSON")
    .action(async ({ file, key, witness, json }, command) => {
      const home = getCommandHome(command);
      if (file === undefined) await requestCheckpoint(home);
      const log = file === undefined ? { dir: home.audit } : { file };
      const verification = await withProgress("Verifying the log", () => verifyLog(log, { key, witness }));
      printResult({ json }, verification, () => formatVerification(verification));
      if (!verification.ok) process.exitCode = 1;
    });

  addCommand(
    audit,
    "export <file>",
    "copy the encrypted log and its signed head into one new file",
    "sp audit export incident.log",
  ).action(async (file, _options, command) => {
    const home = getCommandHome(command);
    await requestCheckpoint(home);
    const records = await withProgress("Exporting the log", () => exportLog(home.audit, file));
    printOutput(`Exported ${formatCount(records, "record")}.`);
    printLogStart(home.audit);
  });

  addOperatorCommand(
    audit,
    "log",
    "read the log, oldest first",
    "sp audit log --since 1h --outcome done",
    "sp audit log --summary",
    "sp audit log --follow --otlp http://localhost:4318 --key-file reader.key",
  )
    .option("--session <id>", "one session", parseNonEmpty)
    .option("--name <name>", "one operation, or one connection and its operations", parseNonEmpty)
    .option("--since <age>", "such as 90s, 30m, 1h or 7d", parseAge)
    .option("--outcome <outcome>", `${OUTCOMES.join(", ")}, or a code`, parseOutcome)
    .option("--limit <records>", "at most this many of the newest", parseInteger, DEFAULT_LIMIT)
    .option("--summary", "count denials, refusals and repeated approvals by name")
    .option("--after <seq>", "only the records after this sequence number", parseSequenceNumber)
    .addOption(createStreamOption("--follow", "keep running, and output each record once it is signed"))
    .addOption(createStreamOption("--otlp <url>", "send the records to an OpenTelemetry collector over OTLP/HTTP"))
    .addOption(createStreamOption("--cursor <file>", "save the position in this file, and resume from it"))
    .option("--archive <directory>", "read this archive, instead of this home's log", parseNonEmpty)
    .option("--key-file <file>", "use a key from `sp audit reader-key`, instead of the passphrase", parseNonEmpty)
    .option("--json", "print JSON; with --follow, --otlp or --cursor, one record on each line")
    .action((_options, command) => showLog(command));

  addOperatorCommand(
    audit,
    "reader-key <file>",
    "save a key that can only read the log, for an unattended exporter",
    "sp audit reader-key reader.key",
  ).action((file, _options, command) => saveReaderKey(command, file));

  addOperatorCommand(
    audit,
    "archive <directory>",
    "move old segments of the log into a directory; both parts still verify",
    "sp audit archive /mnt/backup/sealpost-archive --before 90d",
  )
    .requiredOption("--before <date>", "a date in UTC such as 2026-10-01, or an age such as 90d", parseCutoff)
    .action((directory, { before }, command) => archiveLog(command, directory, before));

  addOperatorCommand(
    audit,
    "key",
    "print the public key that signs the log; keep it somewhere else",
    "sp audit key > audit.pub",
  ).action(async (_options, command) => {
    const { home, identity } = await authenticateOperator(command);
    printOutput(formatSignerKey((await getAuditAccess(home, identity)).keys));
  });

  addOperatorCommand(
    audit,
    "witness <witness>",
    "keep a copy of the log in a git remote or a directory; `none` stops that",
    "sp audit witness git@git.example:ops/audit.git",
  ).action((witness, _options, command) => setWitness(command, witness));

  addCommand(
    root,
    "drill",
    "test the security guarantees on this machine, against a scratch vault",
    "sp drill",
    "sp drill --json",
  )
    .option("--json", "print JSON")
    .action(async ({ json = false }) => {
      const { runDrill } = await import("../drill/drill.ts");
      if (!(await runDrill(json))) process.exitCode = 1;
    });
}

function createStreamOption(flags: string, description: string): Option {
  const option = new Option(flags, description).conflicts(["limit", "summary"]);
  return option.required ? option.argParser(parseNonEmpty) : option;
}

async function setWitness(command: Command, input: string): Promise<void> {
  // An unset shell variable would otherwise resolve to the working directory and replace the configured witness.
  if (input.trim() === "")
    throw createInvalidRequestError("The witness is empty.", "Give a git remote, a directory, or `none`.");
  // Resolve a path here, because the daemon has another working directory. As in git, a colon before any slash marks a
  // remote.
  const location = /^[^/]*:/.test(input) ? input : resolve(input);
  const target = input === "none" ? undefined : location;
  const failure = await withDaemon(command, (daemon) =>
    withProgress("Setting the witness", () => daemon.call("setWitness", { target })),
  );
  if (failure) {
    printWarnings([`the witness is set, but has no copy yet: ${failure}`]);
    printNotice("The daemon keeps trying, and `sp status` shows its progress.");
  } else if (target === undefined) {
    printOutput("There is no witness now.");
  } else {
    printOutput("The witness holds a copy, and gets each new record in the background.");
  }
}
