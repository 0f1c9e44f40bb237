import type { Socket } from "node:net";
import { isAlive, platform } from "../../platform/platform.ts";
import { processTree } from "../../platform/process-tree.ts";
import type { Process } from "../../platform/types.ts";

/**
 * An ancestry lookup fails if an ancestor exits during it and its children are reparented, so the search is repeated.
 */
const FULL_SEARCH_COUNT = 2;

const ownStartTime = platform.getProcess(process.pid)?.start ?? Number.POSITIVE_INFINITY;
let lastOwnerPid: number | undefined;

/** Whether a descendant of this process owns the client socket of a connection to the loopback port. */
export function isFromDescendant({ remoteAddress, remotePort, localPort }: Socket): boolean {
  if (remoteAddress !== "127.0.0.1" || !remotePort || !localPort) return false;
  const ownsSocket = processTree.createSocketOwnerTest(remotePort, localPort);
  if (!ownsSocket) return false;
  for (const pid of listCandidatePids()) {
    const candidate = platform.getProcess(pid);
    // `isAlive` is last, to prove that the pid was not reused between the ancestry check and the descriptor check.
    if (!candidate || !isDescendant(candidate) || !ownsSocket(pid) || !isAlive(candidate)) continue;
    lastOwnerPid = pid;
    return true;
  }
  return false;
}

/** Yields the most likely owners first: the previous connection's owner, and then the newest processes. */
function* listCandidatePids(): Generator<number> {
  if (lastOwnerPid !== undefined) yield lastOwnerPid;
  yield* processTree.listNewestPids();
  for (let search = 0; search < FULL_SEARCH_COUNT; search++) yield* processTree.listPids();
}

function isDescendant(child: Process): boolean {
  if (child.start < ownStartTime) return false;
  if (child.parent === process.pid) return true;
  const parent = platform.getProcess(child.parent);
  // A parent that started after its child is an unrelated process that reuses the pid.
  return parent !== undefined && parent.start <= child.start && isDescendant(parent);
}
