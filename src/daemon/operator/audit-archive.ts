// The steps of `sp audit archive` that need the signing key or write access to the log. `sp` makes the copy.
import { rm } from "node:fs/promises";
import * as z from "zod";
import { getPreviousEnd } from "../../audit/archive.ts";
import { createDiskError, getSegmentPath, listSegments, readHead, readHeader } from "../../audit/files.ts";
import type { Position, SignedHead } from "../../audit/head.ts";
import { createInvalidRequestError, SealpostError } from "../../errors/errors.ts";
import { createLockedError } from "../../gate/unlocked-vault.ts";
import { syncPath } from "../../system/files.ts";
import type { Daemon } from "../daemon.ts";
import { defineMethod } from "./method.ts";

const segmentSchema = z.int().min(1);

export const AUDIT_ARCHIVE_METHODS = {
  /** Signs the end of `lastSegment` as the head of an archive that starts at `firstSegment`. */
  signArchiveHead: defineMethod({
    schema: z.object({ firstSegment: segmentSchema, lastSegment: segmentSchema }),
    role: "operator",
    handler: ({ firstSegment, lastSegment }, { daemon }): SignedHead => {
      const end = readClosedSegmentEnd(daemon, lastSegment);
      const head = daemon.audit.signHead(end, Math.min(firstSegment, daemon.audit.firstSegment));
      if (!head) throw createLockedError();
      return head;
    },
  }),
  /** Removes the segments up to `lastSegment`, which the operator has copied to `directory` and verified there. */
  removeArchivedSegments: defineMethod({
    schema: z.object({ lastSegment: segmentSchema, directory: z.string() }),
    role: "operator",
    handler: ({ lastSegment, directory }, { daemon }) => removeSegments(daemon, lastSegment, directory),
  }),
};

/** The position comes from the log and not from the client, because a service's operator must not choose what is signed. */
function readClosedSegmentEnd(daemon: Daemon, segment: number): Position {
  const head = daemon.audit.checkpoint();
  if (!head) throw createLockedError();
  const header = segment < head.segment ? readHeader(daemon.home.audit, segment + 1) : undefined;
  if (header) return getPreviousEnd(header);
  throw createInvalidRequestError(`Segment ${segment} is in use, or not in the log.`, "Run `sp audit verify`.");
}

async function removeSegments(daemon: Daemon, lastSegment: number, directory: string): Promise<void> {
  const { audit, home } = daemon;
  const { seq, digest } = readClosedSegmentEnd(daemon, lastSegment);
  // A witness continues from the segment of its own head, so that head must be past `lastSegment`.
  await daemon.witness?.flush().catch(({ code, message }: SealpostError) => {
    const hint = "Nothing was removed from the log. Repair the witness, then run the command again.";
    throw new SealpostError(code, `The witness is not up to date: ${message}`, hint);
  });
  const detail = `records up to ${seq}, with end digest ${digest}, moved to ${directory}`;
  await audit.commit({ type: "operator", event: "archive", detail }, true);
  // Throws if the daemon was locked meanwhile.
  const { vault } = daemon;
  audit.firstSegment = Math.max(audit.firstSegment, lastSegment + 1);
  // This writes the head, which must be on disk before any segment is removed.
  await vault.saveAuditHead();
  if (readHead(home.audit)?.firstSegment !== audit.firstSegment) {
    const hint = "Nothing was removed from the log. Run `sp doctor`, then the command again.";
    throw new SealpostError("audit_unavailable", "The log's new head was not written.", hint);
  }
  try {
    // Oldest first and one at a time, so that a crash leaves consecutive segments, which verify.
    for (const segment of listSegments(home.audit).filter((candidate) => candidate <= lastSegment)) {
      await rm(getSegmentPath(home.audit, segment), { force: true });
      syncPath(home.audit);
    }
  } catch (error) {
    throw createDiskError("The archive is complete, but a segment cannot be removed from the log", error);
  }
}
