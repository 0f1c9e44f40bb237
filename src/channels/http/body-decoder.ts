import type { BodyDecoder } from "../../channel-api/channel.ts";
import type { Headers } from "../../protocol/call.ts";
import { AwsChunkedDecoder, isAwsChunked } from "./aws-chunked.ts";
import { createOverrideScanner } from "./override.ts";
import type { HttpCall } from "./types.ts";

export function createBodyDecoder(call: HttpCall): BodyDecoder {
  const headers: Headers = Object.fromEntries(
    Object.entries(call.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value.trim()]),
  );
  const awsDecoder = isAwsChunked(headers) ? new AwsChunkedDecoder(headers) : undefined;
  return {
    contentCodings: headers["content-encoding"]?.toLowerCase().match(/[^\s,]+/g) ?? [],
    scanner: createOverrideScanner(call),
    decodeChunk: (chunk) => awsDecoder?.decode(chunk) ?? chunk,
    finish() {
      if (awsDecoder) call.headers = awsDecoder.finish(call.headers ?? {});
    },
  };
}
