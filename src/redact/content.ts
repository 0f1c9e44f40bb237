import { SealpostError } from "../errors/errors.ts";
import type { MaskStream, Redactor } from "./redactor.ts";

/** How a channel's standard output is masked. */
export interface MaskingMode {
  /** Whether values recognised by their format are masked in addition to stored secrets. */
  formats: boolean;
  /**
   * `text`: every match is masked. `binary`: every match fails the transfer.
   * `file`: the bytes decide between the two, and `formats` is ignored if the first chunk has a NUL byte.
   */
  content: "text" | "file" | "binary";
}

export const TEXT_MODE: MaskingMode = { formats: true, content: "text" };

/** The length of the prefix that is searched for control bytes. A NUL byte counts at any offset. */
const SNIFF_BYTES = 1024;
/** The "binary data bytes" of the WHATWG MIME Sniffing standard. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it detects control bytes
const CONTROL_BYTE = /[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]/;

/**
 * Applies a `MaskingMode` to one stream. The classification reads only output that is already masked, and has an effect
 * only after a whole secret has matched, so it reveals nothing about a secret's value.
 */
export class ContentGuard {
  readonly #mode: MaskingMode;
  #isBinary: boolean;
  #byteCount = 0;

  constructor(mode: MaskingMode) {
    this.#mode = mode;
    this.#isBinary = mode.content === "binary";
  }

  createMaskStream(redactor: Pick<Redactor, "createStream">, firstChunk: Buffer): MaskStream {
    const { formats, content } = this.#mode;
    return redactor.createStream({ formats: formats && !(content === "file" && firstChunk.includes(0)) });
  }

  /** Whether `masked`, the stream's next output, may be released after `maskCount` masks in the stream so far. */
  allowsOutput(masked: Buffer, maskCount: number): boolean {
    if (this.#mode.content === "file" && !this.#isBinary) {
      const prefix = masked.toString("latin1", 0, Math.max(0, SNIFF_BYTES - this.#byteCount));
      this.#isBinary = masked.includes(0) || CONTROL_BYTE.test(prefix);
      this.#byteCount += masked.length;
    }
    return maskCount === 0 || !this.#isBinary;
  }
}

export function createSecretInResponseError(): SealpostError {
  return new SealpostError(
    "secret_in_response",
    "The response is binary or compressed and contains a secret. A mask would corrupt it, so the transfer was stopped.",
    "The request was executed; do not repeat it. Ask your user to fetch the file, or to remove the secret from it.",
  );
}
