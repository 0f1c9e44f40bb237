import type { Headers } from "../../protocol/call.ts";
import { createSecretInResponseError } from "../../redact/content.ts";
import type { MaskStream, Redactor } from "../../redact/redactor.ts";
import type { Scheduler } from "../../system/scheduler.ts";
import { decodeBody } from "./decode.ts";
import { type ByteRange, createRangeHeaders, createUnsatisfiableHeaders } from "./range.ts";
import { ResponseSpool } from "./response-spool.ts";

export interface SearchContext {
  redactor: Pick<Redactor, "createStream">;
  scheduler: Scheduler;
  spoolDirectory: string;
}

export interface EncodedResponse {
  status: number;
  headers: Headers;
  body: AsyncIterable<Buffer>;
  signal: AbortSignal;
  codings: string[];
  /** Whether a value recognised by its format counts as a match. */
  formats: boolean;
  /** The part of the encoded body that the caller asked for. */
  range?: ByteRange;
}

/**
 * Spools `response.body`, searches all of it in encoded and decoded form, and then calls `sendHead` and yields the
 * encoded bytes unchanged. Throws `secret_in_response` before `sendHead` if there is a match.
 */
export async function* searchEncodedBody(
  { status, headers, body, signal, codings, formats, range }: EncodedResponse,
  { redactor, scheduler, spoolDirectory }: SearchContext,
  sendHead: (status: number, headers: Headers) => void,
): AsyncGenerator<Buffer> {
  using spool = new ResponseSpool(spoolDirectory);
  const encodedSearch = redactor.createStream({ formats: false });
  const decodedSearch = redactor.createStream({ formats });
  const searchChunk = async (search: MaskStream, chunk: Buffer): Promise<void> => {
    if (scheduler.isExhausted) await new Promise<void>((resolve) => scheduler.deferTask(resolve));
    signal.throwIfAborted();
    scheduler.runTimed(() => search.push(chunk));
    if (search.count > 0) throw createSecretInResponseError();
  };

  let size = 0;
  for await (const chunk of body) {
    await searchChunk(encodedSearch, chunk);
    spool.appendChunk(chunk);
    size += chunk.length;
  }
  for await (const chunk of decodeBody(spool.readChunks(), codings)) await searchChunk(decodedSearch, chunk);
  for (const search of [encodedSearch, decodedSearch]) {
    search.end();
    if (search.count > 0) throw createSecretInResponseError();
  }

  if (!range) {
    sendHead(status, headers);
    yield* spool.readChunks();
    return;
  }
  const first = range.first < 0 ? Math.max(0, size + range.first) : range.first;
  const last = Math.min(range.last, size - 1);
  if (first >= size) return sendHead(416, createUnsatisfiableHeaders(size));
  sendHead(206, createRangeHeaders(headers, { first, last }, size));
  let offset = 0;
  for (const chunk of spool.readChunks()) {
    if (offset > last) break;
    if (offset + chunk.length > first) yield chunk.subarray(Math.max(0, first - offset), last + 1 - offset);
    offset += chunk.length;
  }
}
