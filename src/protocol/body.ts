import { Readable } from "node:stream";
import { hashBytes } from "../crypto/digest.ts";
import { BODY_HEAD_BYTES, type Body } from "./action.ts";

export function createBody(bytes: Buffer): Body {
  return {
    size: bytes.length,
    digest: hashBytes(bytes),
    head: bytes.subarray(0, BODY_HEAD_BYTES),
    read: (offset, length): Buffer => bytes.subarray(offset, offset + length),
    stream: (): Readable => Readable.from([bytes], { objectMode: false }),
  };
}
