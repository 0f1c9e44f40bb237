import { type FSWatcher, lstatSync, readdirSync, readFileSync, watch } from "node:fs";
import { basename, dirname, join } from "node:path";

const BATCH_DELAY_MS = 5;
const MIN_RESCAN_INTERVAL_MS = 2000;
/** The interval between rescans is this many times the duration of one, which bounds their CPU use. */
const RESCAN_INTERVAL_FACTOR = 50;
/** Large trees, which only rescans visit. */
const UNWATCHED_DIRECTORY = /\/(node_modules|\.git\/objects)(\/|$)/;
/** The files whose content decides a check. For all others, only creation and renaming matter. */
const CONTENT_FILES = new Set(["config", "config.worktree", "commondir"]);

/**
 * Calls `onChange` with each directory below `roots` whose entries may have changed. It follows no symbolic link.
 * Periodic rescans cover what inotify misses: unwatched directories, and events lost when its queue overflows.
 */
export class TreeWatcher {
  readonly #roots: string[];
  readonly #onChange: (directory: string) => void;
  readonly #watchers = new Map<string, FSWatcher>();
  /** The quota is per user, and editors and development servers need most of it. */
  readonly #maxWatcherCount = Number(readFileSync("/proc/sys/fs/inotify/max_user_watches", "utf8")) / 4;
  readonly #changedDirectories = new Set<string>();
  readonly #renamedPaths = new Set<string>();
  #batchTimer: NodeJS.Timeout | undefined;

  constructor(roots: string[], onChange: (directory: string) => void) {
    this.#roots = roots;
    this.#onChange = onChange;
  }

  /** Scans the roots, and watches them until the process exits. */
  start(): void {
    const startTime = performance.now();
    for (const root of this.#roots) this.#scanTree(root, true);
    const intervalMs = Math.max(MIN_RESCAN_INTERVAL_MS, (performance.now() - startTime) * RESCAN_INTERVAL_FACTOR);
    setTimeout(() => this.start(), intervalMs);
  }

  #scanTree(root: string, includesUnwatched: boolean): void {
    const queue = [root];
    for (const directory of queue) {
      const isWatchable = this.#isWatchable(directory);
      if (!isWatchable && !includesUnwatched) continue;
      // The watch starts before the listing, so that no entry is missed in between.
      if (isWatchable) this.#watchDirectory(directory);
      this.#onChange(directory);
      try {
        for (const entry of readdirSync(directory, { withFileTypes: true })) {
          if (entry.isDirectory()) queue.push(join(directory, entry.name));
        }
      } catch {
        // The final check reports a directory that is still unreadable.
      }
    }
  }

  /** A root may itself be below `node_modules`, so only the part of `directory` after it counts. */
  #isWatchable(directory: string): boolean {
    return this.#roots.some(
      (root) => directory.startsWith(root) && !UNWATCHED_DIRECTORY.test(directory.slice(root.length)),
    );
  }

  #watchDirectory(directory: string): void {
    const previous = this.#watchers.get(directory);
    if (!previous && this.#watchers.size >= this.#maxWatcherCount) return;
    try {
      const watcher = watch(directory, (event, name) => this.#recordEvent(directory, event, name ?? ""));
      this.#watchers.set(
        directory,
        watcher.on("error", () => {}),
      );
      previous?.close();
    } catch {
      // The directory was removed or the quota is exhausted. Rescans cover the second case.
    }
  }

  #recordEvent(directory: string, event: string, name: string): void {
    if (event === "rename") this.#renamedPaths.add(join(directory, name));
    else if (!CONTENT_FILES.has(name)) return;
    this.#changedDirectories.add(directory);
    if (basename(directory) === "hooks") this.#changedDirectories.add(dirname(directory));
    this.#batchTimer ??= setTimeout(() => this.#processBatch(), BATCH_DELAY_MS);
  }

  #processBatch(): void {
    this.#batchTimer = undefined;
    for (const directory of this.#changedDirectories) {
      if (isRealDirectory(directory)) this.#onChange(directory);
      else this.#unwatchDirectory(directory);
    }
    for (const path of this.#renamedPaths) if (isRealDirectory(path)) this.#scanTree(path, false);
    this.#changedDirectories.clear();
    this.#renamedPaths.clear();
  }

  #unwatchDirectory(directory: string): void {
    this.#watchers.get(directory)?.close();
    this.#watchers.delete(directory);
  }
}

function isRealDirectory(path: string): boolean {
  try {
    return lstatSync(path).isDirectory();
  } catch {
    return false;
  }
}
