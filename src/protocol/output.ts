import type { OutputTarget, Result } from "./call.ts";
import type { Message } from "./message-stream.ts";
import type { HeadMessage } from "./messages.ts";

/** `data` carries progress and content that is not text. See data-records.ts and message-stream.ts. */
export const OUTPUT_STREAMS = ["out", "err", "data"] as const;
export type OutputStream = (typeof OUTPUT_STREAMS)[number];

/** Consumes the output of one call, at every stage from the executor to the frontend. */
export interface OutputSink {
  /** The number of bytes of `out`, and of `err`, that the gate delivers. Default: no limit. */
  readonly maxBytes?: number;
  /** Default: `inline`. */
  readonly target?: OutputTarget;
  /** Set by the frontend of a bidirectional stream: the messages that it sends. */
  readonly input?: AsyncIterable<Message>;
  /** Receives the status and headers of an HTTP response, before any `write`. */
  head(head: HeadMessage): void;
  /** Takes ownership of `chunk`. Returns false to pause the producer until the consumer resumes it. */
  write(stream: OutputStream, chunk: Buffer): boolean;
  /** Called exactly once, and last. */
  end(result: Result): void;
}
