/** A process as the kernel and the file system describe it. A field that could not be read is absent. */
export interface Caller {
  pid: number;
  uid: number;
  user?: string;
  executable?: string;
  /** SHA-256 of the executable. */
  digest?: string;
  /** What an interpreter runs. */
  script?: string;
  /** The signer on macOS, the owning package on Linux. */
  origin?: string;
  directory?: string;
  repository?: string;
  /** The agent's own claim, from `SEALPOST_TASK`. */
  task?: string;
  /** What the agent can run, as far as the daemon can see. */
  confinement: "own user" | "sandbox" | "operator's user";
}
