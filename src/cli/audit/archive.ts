import { openSync } from "node:fs";
import { join, resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import * as z from "zod";
import { copySegments, findArchiveEnd, prepareArchive } from "../../audit/archive.ts";
import { listSegments, readHeader } from "../../audit/files.ts";
import { requireHead } from "../../audit/follow.ts";
import { HEAD_FILE, type Position } from "../../audit/head.ts";
import { serializeStatement } from "../../audit/statement.ts";
import { formatErrors, type Verification, verifyLog } from "../../audit/verify.ts";
import type { OperatorClient } from "../../client/operator.ts";
import { createInvalidRequestError, getSystemCode, SealpostError } from "../../errors/errors.ts";
import { tryLock } from "../../platform/libc.ts";
import { replaceFile } from "../../system/files.ts";
import { parseAge } from "../arguments.ts";
import { createFileError } from "../files.ts";
import { withDaemon } from "../operator.ts";
import { formatTimestamp, printOutput } from "../output.ts";
import { withProgress } from "../progress.ts";
import { printLogStart } from "./log.ts";

const dateSchema = z.union([z.iso.date(), z.iso.datetime({ offset: true })]);

/** Parses a date in UTC, a time with its offset, or an age. */
export function parseCutoff(text: string): number {
  if (dateSchema.safeParse(text.trim()).success) return Date.parse(text.trim());
  try {
    return parseAge(text);
  } catch {
    throw new InvalidArgumentError(
      "Expected a date such as 2026-10-01 or 2026-10-01T12:00:00Z, or an age such as 90d.",
    );
  }
}

/** Runs `sp audit archive`. No segment is removed before its copy is on disk and verified, and a rerun resumes. */
export async function archiveLog(command: Command, directory: string, before: number): Promise<void> {
  if (directory.trim() === "") throw createInvalidRequestError("The directory is empty.", "Name a directory.");
  const archive = resolve(directory);
  await withDaemon(command, async (daemon, { home }) => {
    const keys = await daemon.call("getReaderKeys");
    await daemon.call("checkpoint");
    const head = requireHead(home.audit, keys);
    if (!tryLock(openSync(home.audit, "r")))
      throw new SealpostError("busy", "Another `sp audit archive` is running.", "Retry when it has finished.");
    const end = findArchiveEnd(home.audit, head, before);
    const firstSeq = (readHeader(home.audit, listSegments(home.audit)[0] ?? 1)?.previousSeq ?? 0) + 1;
    const anchor = end && { name: "the archive's end", head: end };
    const verification = await withProgress("Verifying the log", () =>
      verifyLog({ dir: home.audit }, { key: head.signer, anchor }),
    );
    // Otherwise archiving would remove the evidence of damage.
    requireValid(verification, "The log", "Run `sp audit verify`. A damaged log is not archived.");
    if (!end) {
      printOutput(`Nothing was archived: no closed segment ends before ${formatTimestamp(before)}.`);
      return printLogStart(home.audit);
    }
    await withProgress("Copying segments", () => writeArchive(daemon, home.audit, archive, head.signer, end));
    await withProgress("Removing archived segments", () =>
      daemon
        .call("removeArchivedSegments", { lastSegment: end.segment, directory: archive })
        .catch(explainInterruption),
    );
    printOutput(`Moved records ${firstSeq} to ${end.seq} to ${archive}. The log starts at record ${end.seq + 1}.`);
  });
}

/** Extends `archive` to `end`, a verified position of the log in `dir`, and verifies it. */
async function writeArchive(
  daemon: OperatorClient,
  dir: string,
  archive: string,
  signer: string,
  end: Position,
): Promise<void> {
  try {
    const previousHead = prepareArchive(dir, archive, signer);
    await copySegments(dir, archive, end.segment);
    // An interrupted run with a later date may have signed a later head.
    if (!previousHead || previousHead.segment <= end.segment) {
      const firstSegment = previousHead ? (previousHead.firstSegment ?? 1) : (listSegments(dir)[0] ?? 1);
      const head = await daemon.call("signArchiveHead", { firstSegment, lastSegment: end.segment });
      if (head.digest !== end.digest)
        throw new SealpostError("audit_unavailable", "The log changed while it was copied.", "Run `sp audit verify`.");
      replaceFile(join(archive, HEAD_FILE), serializeStatement(head));
    }
  } catch (error) {
    throw error instanceof SealpostError || !getSystemCode(error) ? error : createFileError(archive, "written", error);
  }
  const verification = await verifyLog({ dir: archive }, { key: signer, anchor: { name: "the log", head: end } });
  requireValid(verification, `The archive ${archive}`, "The log is unchanged. Name a new directory.");
}

function explainInterruption(error: SealpostError): never {
  if (error.code !== "not_running") throw error;
  const message = "The archive is complete, but the daemon stopped before it confirmed removing the segments.";
  throw new SealpostError("outcome_unknown", message, "Run `sp unlock`, then this command again.");
}

function requireValid(verification: Verification, subject: string, hint: string): void {
  if (verification.ok) return;
  throw new SealpostError("audit_unavailable", `${subject} does not verify: ${formatErrors(verification)[0]}.`, hint);
}
