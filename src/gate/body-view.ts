import { createInvalidRequestError } from "../errors/errors.ts";
import type { Body } from "../protocol/action.ts";
import type { BodyView } from "../protocol/views.ts";

const PAGE_BYTES = 64 * 1024;
/** Matches text up to its 256th binary character. A prompt shows no more than that of a binary body unless asked. */
const BINARY_PREVIEW = /^(?:[^\0\ufffd]*[\0\ufffd]){256}/;
const MAX_CONTINUATION_BYTES = 3;

/** The start of `body`, for its approval prompt. No header, path or byte of the request suppresses it. */
export function getBodyPreview(body: Body): BodyView {
  const page = getBodyPage(body, 0);
  const preview = BINARY_PREVIEW.exec(page.text)?.[0] ?? page.text;
  return preview === page.text ? page : { ...page, text: preview, pageIndex: undefined, whole: false };
}

/** One page of `body` as UTF-8 text. A compressed body has the pages of its content first, then those of its bytes. */
export function getBodyPage(body: Body, pageIndex: number): BodyView {
  const { size, digest, decompressed } = body;
  const contentPageCount = Math.ceil((decompressed?.size ?? 0) / PAGE_BYTES);
  const pageCount = contentPageCount + Math.max(1, Math.ceil(size / PAGE_BYTES));
  if (!Number.isInteger(pageIndex) || pageIndex < 0 || pageIndex >= pageCount) {
    throw createInvalidRequestError(`The body has no page with pageIndex ${pageIndex}.`, `Use 0 to ${pageCount - 1}.`);
  }
  const isContent = decompressed !== undefined && pageIndex < contentPageCount;
  const text = isContent ? readPage(decompressed, pageIndex) : readPage(body, pageIndex - contentPageCount);
  return { size, digest, text, whole: pageCount === 1, pageIndex, pageCount, decompressed: isContent || undefined };
}

function readPage(body: Body, pageIndex: number): string {
  const bytes = body.read(pageIndex * PAGE_BYTES, PAGE_BYTES + MAX_CONTINUATION_BYTES);
  const start = pageIndex === 0 ? 0 : skipContinuationBytes(bytes, 0);
  return bytes.toString("utf8", start, skipContinuationBytes(bytes, PAGE_BYTES));
}

/** A character that straddles a page boundary belongs to the earlier page. */
function skipContinuationBytes(bytes: Buffer, offset: number): number {
  let end = offset;
  while (end < offset + MAX_CONTINUATION_BYTES && ((bytes[end] ?? 0) & 0xc0) === 0x80) end++;
  return end;
}
