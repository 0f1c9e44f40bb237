import { trimHeap } from "../platform/libc.ts";
import { collectGarbage } from "../system/heap.ts";

const IDLE_INTERVAL_MS = 5000;

let wasActive = false;
let timer: NodeJS.Timeout | undefined;

/**
 * Marks the daemon as active. After `IDLE_INTERVAL_MS` without a call to this, unused memory is returned to the system.
 */
export function recordActivity(): void {
  wasActive = true;
  timer ??= setTimeout(trimMemoryIfIdle, 0).unref();
}

function trimMemoryIfIdle(): void {
  timer = wasActive ? setTimeout(trimMemoryIfIdle, IDLE_INTERVAL_MS).unref() : undefined;
  wasActive = false;
  if (timer) return;
  // V8 collects only during allocation, so an idle process would never free its garbage.
  collectGarbage({ type: "major", execution: "sync", flavor: "last-resort" });
  trimHeap();
}
