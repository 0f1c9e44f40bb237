import type { Readable } from "node:stream";

/** A request body that the daemon has fully buffered, so that the approved bytes are the bytes that it sends. */
export interface Body {
  size: number;
  /** SHA-256, in hex. */
  digest: string;
  /** The first `BODY_HEAD_BYTES`: the whole body when `head.length === size`. */
  head: Buffer;
  /** The entire body was scanned, and contains no method override. */
  overrideFree?: boolean;
  /** A redaction mask occurs in an uploaded body or in its decompressed content. */
  containsMask?: boolean;
  /** The content of a body that has a `Content-Encoding`. It is inspected, never sent. */
  decompressed?: Body;
  /** Returns up to `length` bytes from `offset`. */
  read(offset: number, length: number): Buffer;
  /** Reads the whole body, from its start each time. */
  stream(): Readable;
}

export const BODY_HEAD_BYTES = 1024 * 1024;

export type ParamValue = string | number | boolean;

/** Maps each channel's name to its action type. A channel adds its entry in its own `types.ts`. */
// biome-ignore lint/suspicious/noEmptyInterface: extended by declaration merging
export interface ActionTypes {}

/** What an executor performs: canonical and immutable. Each has `channel` and `connection`. */
export type Action = ActionTypes[keyof ActionTypes];

/** The agent's justification for a privileged operation. */
export interface Elevation {
  reason: string;
  effect: string;
  rollback: string;
  reference?: string;
}

declare const authorizedBrand: unique symbol;

/** An action that passed `authorizeCall` and whose intent record is committed. Only the gate creates one. */
export interface Authorized<A extends Action = Action> {
  readonly [authorizedBrand]: true;
  readonly action: A;
  readonly requestId: string;
  /** Who approved the action, or the grant that covers it. */
  readonly approver: string;
  /** When the approval expires, in milliseconds since the Unix epoch. */
  readonly expiresAt: number;
  readonly elevation?: Elevation;
  /** An approval window admitted the action, so no person has read it. */
  readonly usesWindow?: boolean;
}
