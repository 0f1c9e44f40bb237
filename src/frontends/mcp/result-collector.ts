import { isUtf8 } from "node:buffer";
import { writeFileSync } from "node:fs";
import type { CallToolResult } from "@modelcontextprotocol/server";
import { DEFAULT_MAX_BYTES } from "../../channel-api/tool.ts";
import { getSystemCode } from "../../errors/errors.ts";
import type { Result } from "../../protocol/call.ts";
import { DataRecordReader, type Progress } from "../../protocol/data-records.ts";
import { isUnsuccessful } from "../../protocol/exit-status.ts";
import { decodeHeaders } from "../../protocol/header-bytes.ts";
import type { HeadMessage } from "../../protocol/messages.ts";
import type { OutputSink, OutputStream } from "../../protocol/output.ts";
import { isObject } from "../../system/json.ts";
import type { NewFile } from "./files.ts";

const MAX_STDERR_BYTES = 8000;
/** A call with `save_to` has no `max_bytes`, so this limits the error body that is shown instead of saved. */
const MAX_ERROR_BODY_BYTES = DEFAULT_MAX_BYTES;
/** The official client disconnects after a message of 10 MiB, and JSON escapes one byte as up to six. */
const MAX_ESCAPED_BYTES = 9 * 1024 * 1024;
const MAX_UNESCAPED_BYTES = MAX_ESCAPED_BYTES / 6;

const TRUNCATION_HINT =
  "The output was truncated. For the rest, repeat a read with save_to (HTTP), a narrower query or a larger max_bytes, " +
  "or redirect `sp http`, `sp ssh`, `sp sql` or `sp op` to a file. Do not repeat a call that changes something.";

interface CollectorOptions {
  file: NewFile | undefined;
  /** The caller's limit on the output, which also applies to structured content. */
  maxBytes: number | undefined;
  onProgress: ((progress: Progress) => void) | undefined;
}

/** Collects one call's output, into memory or into the `save_to` file. */
export class ResultCollector implements OutputSink {
  #head: HeadMessage | undefined;
  readonly #chunks = { out: [] as Buffer[], err: [] as Buffer[] };
  #savedBytes = 0;
  #errorBodyBytes = 0;
  #saveErrorCode: string | undefined;
  #dataRecords: DataRecordReader | undefined;
  readonly #options: CollectorOptions;
  readonly #file: NewFile | undefined;
  readonly #onEnd: (result: Result, toolResult: CallToolResult) => void;

  constructor(options: CollectorOptions, onEnd: (result: Result, toolResult: CallToolResult) => void) {
    this.#options = options;
    this.#file = options.file;
    this.#onEnd = onEnd;
  }

  head(head: HeadMessage): void {
    this.#head = head;
  }

  write(stream: OutputStream, chunk: Buffer): boolean {
    if (stream === "data") {
      this.#dataRecords ??= new DataRecordReader(this.#options.onProgress);
      this.#dataRecords.push(chunk);
      return true;
    }
    if (!this.#file || stream === "err") {
      this.#chunks[stream].push(chunk);
      return true;
    }
    if (isUnsuccessful({ status: this.#head?.status })) {
      const capacity = MAX_ERROR_BODY_BYTES - this.#errorBodyBytes;
      if (capacity > 0) this.#chunks.out.push(chunk.subarray(0, capacity));
      this.#errorBodyBytes += chunk.length;
      return true;
    }
    try {
      writeFileSync(this.#file.fd, chunk);
      this.#savedBytes += chunk.length;
    } catch (error) {
      this.#saveErrorCode = getSystemCode(error);
    }
    return true;
  }

  end(result: Result): void {
    const summary: Result & { stderr?: string } = {
      outcome: result.outcome,
      request_id: result.request_id,
      ...(this.#head && { status: this.#head.status, headers: decodeHeaders(this.#head.headers) }),
    };
    Object.assign(summary, result);
    if (this.#chunks.err.length > 0) {
      const stderr = Buffer.concat(this.#chunks.err);
      // Some clients truncate a long result, and the first line must remain complete.
      summary.stderr = stderr.toString("utf8", 0, MAX_STDERR_BYTES);
      summary.truncated ||= stderr.length > MAX_STDERR_BYTES || undefined;
    }
    const body = this.#file ? this.#closeFile(this.#file, summary) : this.#formatInlineOutput(summary);
    const dataRecords = this.#dataRecords;
    this.#onEnd(
      result,
      dataRecords ? this.#buildResultWithData(summary, body, dataRecords) : buildToolResult(summary, body),
    );
  }

  #buildResultWithData(summary: Result, body: string, dataRecords: DataRecordReader): CallToolResult {
    const { attachments, structuredContent, structuredContentBytes } = dataRecords;
    const notice = dataRecords.getNotice();
    if (notice) appendMessage(summary, notice);
    const exceedsLimit = structuredContentBytes > (this.#options.maxBytes ?? Number.POSITIVE_INFINITY);
    if (exceedsLimit) appendMessage(summary, "The structured content is larger than max_bytes, so it is omitted.");
    const toolResult = buildToolResult(summary, body);
    toolResult.content.push(...attachments);
    // Revisions before 2026-07-28 permit only an object.
    if (isObject(structuredContent) && !exceedsLimit) toolResult.structuredContent = structuredContent;
    return toolResult;
  }

  #closeFile(file: NewFile, summary: Result): string {
    if (isUnsuccessful(summary)) {
      file.close(false);
      appendMessage(summary, "The call did not succeed, so save_to was not written.");
      if (this.#errorBodyBytes > MAX_ERROR_BODY_BYTES) summary.truncated = true;
      summary.hint ??= "Correct the request, or repeat it without save_to.";
      return this.#formatInlineOutput(summary);
    }
    const isComplete = summary.outcome === "done" && !summary.truncated && this.#saveErrorCode === undefined;
    file.close(isComplete);
    if (isComplete) summary.message ??= `Saved ${this.#savedBytes} bytes.`;
    else if (summary.outcome === "done") {
      const message = `The call was made, but its response could not be saved completely (${this.#saveErrorCode ?? "truncated"}).`;
      Object.assign(summary, {
        outcome: "failed",
        code: "output_not_saved",
        message,
        hint: "Free some disk space. Repeat the call only if it changes nothing.",
      });
    }
    return "";
  }

  #formatInlineOutput(summary: Result): string {
    const { out } = this.#chunks;
    let bytes = out.length === 1 ? (out[0] as Buffer) : Buffer.concat(out);
    if (bytes.length > MAX_UNESCAPED_BYTES && Buffer.byteLength(JSON.stringify(bytes.toString())) > MAX_ESCAPED_BYTES) {
      bytes = bytes.subarray(0, MAX_UNESCAPED_BYTES);
      summary.truncated = true;
    }
    const decoded = decodeText(bytes, summary.truncated === true || summary.outcome !== "done");
    if (decoded?.isLossy)
      appendMessage(summary, "Bytes that are not UTF-8 are shown as U+FFFD. Do not write this text back.");
    if (decoded === undefined) {
      appendMessage(summary, `The output is binary (${bytes.length} bytes read), so it is not shown.`);
      summary.hint ??= "For HTTP, make the call with save_to. For SSH, use a command that prints text.";
    } else if (summary.truncated) {
      summary.hint ??= TRUNCATION_HINT;
    }
    return decoded?.text ?? "";
  }
}

function appendMessage(result: Result, message: string): void {
  result.message = result.message ? `${result.message} ${message}` : message;
}

export function buildToolResult(summary: Result, body = ""): CallToolResult {
  const content = [
    { type: "text" as const, text: body === "" ? JSON.stringify(summary) : `${JSON.stringify(summary)}\n${body}` },
  ];
  return summary.outcome === "refused" || summary.outcome === "failed" ? { content, isError: true } : { content };
}

/**
 * Decodes `bytes` as UTF-8, with U+FFFD for each invalid sequence. Returns undefined for binary data: a NUL byte, or
 * invalid UTF-8 with a control byte that text does not use. If `isTruncated`, an incomplete last character is omitted.
 */
function decodeText(bytes: Buffer, isTruncated: boolean): { text: string; isLossy: boolean } | undefined {
  if (bytes.includes(0)) return undefined;
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes, { stream: isTruncated });
  const isLossy = !isUtf8(bytes) && !bytes.subarray(0, Buffer.byteLength(text)).equals(Buffer.from(text));
  return isLossy && bytes.some(isBinaryByte) ? undefined : { text, isLossy };
}

/** Text uses the controls from BEL (7) to CR (13), and ESC (27). */
function isBinaryByte(byte: number): boolean {
  return byte < 7 || (byte > 13 && byte < 32 && byte !== 27);
}
