import type { Headers } from "./call.ts";

/** Lower-case names of headers that carry a hash or signature of the body, such as `x-amz-checksum-crc32`. */
const CHECKSUM_HEADER = /(^|-)(md5|sha-?\d+|crc\d+\w*|digest|checksums?|hash|signature)(-|$)/;

export function isChecksumHeader(name: string): boolean {
  return CHECKSUM_HEADER.test(name);
}

/** Whether the header with the lower-case `name` identifies the exact bytes of the body. */
export function isValidatorHeader(name: string): boolean {
  return name.endsWith("etag") || isChecksumHeader(name);
}

export function hasValidators(headers: Headers): boolean {
  return Object.keys(headers).some(isValidatorHeader);
}
