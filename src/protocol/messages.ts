import type { ActionCall, ChannelCall, HeaderField, Headers, OutputTarget } from "./call.ts";

/** Changes with any message on either socket. */
export const WIRE_VERSION = 3;

/** The flow control window: how many bytes of one call's output a frontend may leave unacknowledged. */
export const WINDOW_BYTES = 1024 * 1024;
/** The largest call, without its body. */
export const MAX_CALL_BYTES = 512 * 1024;
export const MAX_BODY_BYTES = 2 * 1024 ** 3;
/** The largest `maxBytes`. */
export const MAX_INLINE_BYTES = 4 * 1024 * 1024;

export const FRONTENDS = ["mcp", "cli", "run"] as const;

/** A frontend's first frame. Every field is unverified, and none widens access. */
export interface Hello {
  version: number;
  frontend: (typeof FRONTENDS)[number];
  /** The names after `--with`. */
  names?: string[];
  task?: string;
  /** How long a call waits before it returns `pending`. */
  waitS: number;
  /** The command that `sp run` starts, for the approval prompt. */
  command?: string;
  /**
   * Set by `sp run --sandbox`: its descendants are limited to `names`. This only narrows access, so it needs no proof.
   */
  sandbox?: boolean;
  /** The `--pass` hosts of that sandbox. Its anonymous calls are limited to them. */
  pass?: string[];
}

export type Call =
  | ActionCall
  /** Returns a `Description` as JSON. With `environment`, which `sp run` sends, it also names the variables that hold a secret. */
  | {
      kind: "describe";
      environment?: Record<string, string>;
      /** Returns instead the `ToolSchemas` of the names that are granted, and `allGranted`. It never asks a person. */
      toolSchemas?: boolean;
      /** Returns instead a `GrantPreview`, for `sp run --lazy`. It never asks a person. */
      preview?: boolean;
    }
  | { kind: "wait"; requestId: string }
  | { kind: "cancel"; requestId: string };

export interface CallMessage {
  call: Call;
  /** `upload` frames follow, and then `uploaded`. */
  hasBody?: boolean;
  /** The call is a bidirectional stream: `input` frames follow while it runs. See message-stream.ts. */
  hasInput?: boolean;
  /** Truncates each output stream, after redaction. */
  maxBytes?: number;
  /** Default: `inline`. */
  output?: OutputTarget;
}

/** Sent before the body, and once more, with `masked: "body"` and no validators, before the first masked byte. */
export interface HeadMessage {
  status: number;
  headers: Headers;
  /** For `file` output: `headers` in their original order and letter case, with repeated names apart. */
  fields?: HeaderField[];
  /** For `file` output: the reason phrase. */
  statusText?: string;
  masked?: "headers" | "body";
  /** With `masked`, except for an operation: the request's URL without its query. */
  url?: string;
}

const GATE_CALL_KINDS: ReadonlySet<string> = new Set(["operation", "describe", "wait", "cancel"]);

/** Returns whether a channel defines the kind of `call`. */
export function isChannelCall(call: Call): call is ChannelCall {
  return !GATE_CALL_KINDS.has(call.kind);
}
