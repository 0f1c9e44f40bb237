// The `data` stream of a call: one JSON record on each line, for content that is not text.
import { isObject, parseExactJson } from "../system/json.ts";

/** An MCP content block that is not text. */
export type Attachment =
  | { type: "image" | "audio"; data: string; mimeType: string }
  | { type: "resource"; resource: { uri: string; blob: string; mimeType?: string } }
  | { type: "resource_link"; uri: string; name: string; description?: string; mimeType?: string };

export interface Progress {
  progress: number;
  total?: number;
  message?: string;
}

export type DataRecord =
  | { progress: Progress }
  | { attachment: Attachment }
  | { structuredContent: unknown }
  | { waitingFor: "second_signature" };

const NON_BASE64_CHARACTER = /[^\w+/=\s-]/;
const WITHHELD_MESSAGE = "Part of the result is withheld, because a mask or a truncation has corrupted it.";

/** Parses a `data` stream after the gate has masked it. */
export class DataRecordReader {
  readonly attachments: Attachment[] = [];
  structuredContent: unknown;
  structuredContentBytes = 0;
  #hasInvalidRecord = false;
  #lineChunks: Buffer[] = [];
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #onSecondSignatureWait: (() => void) | undefined;

  constructor(onProgress?: (progress: Progress) => void, onSecondSignatureWait?: () => void) {
    this.#onSecondSignatureWait = onSecondSignatureWait;
    this.#onProgress = onProgress;
  }

  push(chunk: Buffer): void {
    let offset = 0;
    for (let index = chunk.indexOf(0x0a); index >= 0; index = chunk.indexOf(0x0a, offset)) {
      this.#parseRecord(Buffer.concat([...this.#lineChunks.splice(0), chunk.subarray(offset, index)]));
      offset = index + 1;
    }
    if (offset < chunk.length) this.#lineChunks.push(chunk.subarray(offset));
  }

  /** Returns a notice if a record was unusable. Call it after the last `push`. */
  getNotice(): string | undefined {
    return this.#hasInvalidRecord || this.#lineChunks.length > 0 ? WITHHELD_MESSAGE : undefined;
  }

  #parseRecord(line: Buffer): void {
    const parsed = parseExactJson(line.toString());
    const record = isObject(parsed) ? (parsed as DataRecord) : undefined;
    if (record && "progress" in record) {
      this.#onProgress?.(record.progress);
    } else if (record && "waitingFor" in record) {
      this.#onSecondSignatureWait?.();
    } else if (record && "structuredContent" in record) {
      this.structuredContent = record.structuredContent;
      this.structuredContentBytes = line.length;
    } else if (record && "attachment" in record && !NON_BASE64_CHARACTER.test(getBase64(record.attachment))) {
      this.attachments.push(record.attachment);
    } else {
      this.#hasInvalidRecord = true;
    }
  }
}

function getBase64(attachment: Attachment): string {
  if (attachment.type === "resource") return attachment.resource.blob;
  return attachment.type === "resource_link" ? "" : attachment.data;
}
