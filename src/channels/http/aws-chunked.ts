import { createInvalidRequestError, type SealpostError } from "../../errors/errors.ts";
import type { Headers } from "../../protocol/call.ts";

const CHUNK_HEADER = /^([0-9a-f]{1,12})(;.*)?$/i;
const CHECKSUM_TRAILER = /^(x-amz-checksum-[a-z0-9]+):\s*([\w+/=-]+)$/i;
const FRAMING_HEADER = /^(content-encoding|x-amz-(content-sha256|decoded-content-length|trailer))$/i;
const MAX_LINE_LENGTH = 1024;
const MAX_TRAILER_LINES = 16;
const LF = 0x0a;

/** Whether `headers`, with lower-case names, announce a body in the chunked framing of AWS Signature Version 4. */
export function isAwsChunked(headers: Headers): boolean {
  return headers["x-amz-content-sha256"]?.startsWith("STREAMING-") ?? false;
}

/**
 * Removes that framing. The caller signed its chunks with a placeholder key, so the payload is sent in one piece under
 * a new signature, and a checksum trailer becomes a header.
 */
export class AwsChunkedDecoder {
  readonly #headers: Headers;
  readonly #checksums: Headers = {};
  #state: "header" | "data" | "delimiter" | "trailer" = "header";
  #line = "";
  #remainingBytes = 0;
  #payloadBytes = 0;
  #trailerLineCount = 0;

  /** `headers` has lower-case names. */
  constructor(headers: Headers) {
    this.#headers = headers;
  }

  /** Returns the payload bytes in `chunk`. Throws `invalid_request` if the framing is malformed. */
  decode(chunk: Buffer): Buffer {
    const parts: Buffer[] = [];
    for (let offset = 0; offset < chunk.length;) {
      if (this.#state === "data") {
        const data = chunk.subarray(offset, offset + this.#remainingBytes);
        parts.push(data);
        offset += data.length;
        this.#remainingBytes -= data.length;
        if (this.#remainingBytes === 0) this.#state = "delimiter";
        continue;
      }
      const end = chunk.indexOf(LF, offset) + 1 || chunk.length;
      this.#line += chunk.toString("latin1", offset, end);
      offset = end;
      if (this.#line.length > MAX_LINE_LENGTH) throw createFramingError(`a line exceeds ${MAX_LINE_LENGTH} bytes`);
      if (chunk[end - 1] === LF) this.#endLine();
    }
    return Buffer.concat(parts);
  }

  /** Returns `callHeaders` rewritten for the payload. Throws `invalid_request` if the body is incomplete. */
  finish(callHeaders: Headers): Headers {
    if (this.#state !== "trailer") throw createFramingError("it ends before its final chunk");
    if (this.#line !== "") this.#endLine();
    const { "x-amz-decoded-content-length": length, "x-amz-trailer": trailer } = this.#headers;
    if (length !== undefined && Number(length) !== this.#payloadBytes) {
      throw createFramingError(`its ${this.#payloadBytes} payload bytes differ from x-amz-decoded-content-length`);
    }
    if (!splitList(trailer).every((name) => Object.hasOwn(this.#checksums, name.toLowerCase()))) {
      throw createFramingError("it lacks the checksum that x-amz-trailer names");
    }
    const codings = splitList(this.#headers["content-encoding"]).filter((name) => !/^aws-chunked$/i.test(name));
    return {
      ...Object.fromEntries(Object.entries(callHeaders).filter(([name]) => !FRAMING_HEADER.test(name))),
      ...(codings.length > 0 && { "content-encoding": codings.join(", ") }),
      ...this.#checksums,
    };
  }

  #endLine(): void {
    const line = this.#line.trim();
    this.#line = "";
    if (this.#state === "trailer") {
      this.#readTrailer(line);
    } else if (this.#state === "delimiter") {
      if (line !== "") throw createFramingError("a chunk is longer than its declared size");
      this.#state = "header";
    } else {
      const size = CHUNK_HEADER.exec(line)?.[1];
      if (size === undefined) throw createFramingError("a chunk does not start with its size in hex");
      this.#remainingBytes = Number.parseInt(size, 16);
      this.#payloadBytes += this.#remainingBytes;
      this.#state = this.#remainingBytes === 0 ? "trailer" : "data";
    }
  }

  #readTrailer(line: string): void {
    if (++this.#trailerLineCount > MAX_TRAILER_LINES) {
      throw createFramingError(`its trailer exceeds ${MAX_TRAILER_LINES} lines`);
    }
    if (line === "" || /^x-amz-trailer-signature:/i.test(line)) return;
    const [, name, value = ""] = CHECKSUM_TRAILER.exec(line) ?? [];
    if (name === undefined) throw createFramingError("a trailer is not an x-amz-checksum field");
    this.#checksums[name.toLowerCase()] = value;
  }
}

function splitList(value = ""): string[] {
  return value.match(/[^\s,]+/g) ?? [];
}

function createFramingError(cause: string): SealpostError {
  return createInvalidRequestError(
    `The body is not valid aws-chunked data: ${cause}. Nothing was sent.`,
    "Send the upload again, or send the plain payload without a STREAMING value in x-amz-content-sha256.",
  );
}
