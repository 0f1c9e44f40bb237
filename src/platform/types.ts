/** A process. `pid` and `start` together identify it, even after the pid is reused. */
export interface Process {
  pid: number;
  parent: number;
  start: number;
  /** The kernel's short name for its program. */
  name: string;
}

export interface Peer {
  uid: number;
  /** Absent if the process has exited or is not visible to this one. */
  process?: Process;
}

/** The kernel-specific operations. A getter returns undefined for a value that it cannot read. */
export interface Platform {
  getPeer(fd: number): Peer;
  /** Returns undefined for a process that has exited, including a zombie. */
  getProcess(pid: number): Process | undefined;
  getArguments(pid: number): string[];
  getExecutable(pid: number): string | undefined;
  /** Returns a path that opens the file that process `pid` is executing. */
  getImagePath(pid: number): string | undefined;
  getWorkingDirectory(pid: number): string | undefined;
  /** Whether the standard input of process `pid` is a terminal. */
  readsTerminal(pid: number): boolean;
  isSandboxed(pid: number): boolean;
  /** Returns the code signer of `executable`, or the package that owns it. */
  getOrigin(executable: string): Promise<string | undefined>;
  /**
   * Denies debuggers and reads of this process's memory. Returns false on failure, or if a tracer is already attached.
   */
  denyTracing(): boolean;
  /** Whether other processes of its user are unable to read the memory of process `pid`. */
  isMemoryProtected(pid: number): boolean;
  /** Returns the argv of a command that shows `text` as a desktop notification. */
  getNotifierCommand(text: string): [string, ...string[]];
}

/** The kernel queries that `sp run` makes about its descendants. */
export interface ProcessTree {
  /**
   * Makes this process the parent of orphaned descendants, and reaps them. Node reaps the process `getChildPid()`
   * itself.
   */
  adoptOrphans(getChildPid: () => number | undefined): void;
  /** Returns all pids in descending order. */
  listPids(): number[];
  /** Returns the most recently allocated pids, if that is faster than `listPids`. Some may be thread ids. */
  listNewestPids(): number[];
  /**
   * Returns a predicate for whether a process owns the client socket of a TCP connection on 127.0.0.1, or undefined if
   * the connection has closed.
   */
  createSocketOwnerTest(fromPort: number, toPort: number): ((pid: number) => boolean) | undefined;
}
