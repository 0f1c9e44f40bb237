import { PassThrough } from "node:stream";
import { deserializeMessage, type JSONRPCMessage } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { asObject, LONG_NUMBER, parseExactJson } from "../../system/json.ts";

const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
const LF = 0x0a;

/**
 * The SDK's transport on standard output. It reads standard input itself, because the SDK would round a large integer
 * in a tool's arguments. It exits the process when it closes.
 */
export class StdioTransport extends StdioServerTransport {
  readonly #interceptMessage: (message: JSONRPCMessage) => boolean;
  readonly #lineChunks: Buffer[] = [];
  #lineBytes = 0;

  /** `interceptMessage` receives each valid JSON-RPC message first. If it returns true, the SDK does not receive it. */
  constructor(interceptMessage: (message: JSONRPCMessage) => boolean) {
    super(new PassThrough(), process.stdout);
    this.#interceptMessage = interceptMessage;
    // The SDK adds a listener for each response that waits for `drain`.
    process.stdout.setMaxListeners(0);
  }

  override start(): Promise<void> {
    process.stdin.on("data", (chunk: Buffer) => this.#receiveChunk(chunk));
    for (const event of ["end", "error"]) process.stdin.on(event, () => this.close());
    return super.start();
  }

  override async close(): Promise<void> {
    process.stdin.pause();
    await super.close();
    const isOverflow = this.#lineBytes > MAX_MESSAGE_BYTES;
    if (isOverflow) {
      process.stderr.write("sp: too_large: An MCP message is larger than 64 MiB. Send it with body_file.\n");
    }
    process.stdout.write("", () => process.exit(isOverflow ? 1 : 0));
  }

  #receiveChunk(chunk: Buffer): void {
    for (let start = 0; start < chunk.length;) {
      const end = chunk.indexOf(LF, start) + 1 || chunk.length;
      this.#lineChunks.push(chunk.subarray(start, end));
      this.#lineBytes += end - start;
      if (this.#lineBytes > MAX_MESSAGE_BYTES) return void this.close();
      if (chunk[end - 1] === LF) {
        this.#lineBytes = 0;
        this.#handleLine(Buffer.concat(this.#lineChunks.splice(0)).toString());
      }
      start = end;
    }
  }

  #handleLine(line: string): void {
    try {
      const message = deserializeMessage(line);
      if ("method" in message && message.params?.arguments && LONG_NUMBER.test(line)) {
        message.params.arguments =
          asObject(asObject(parseExactJson(line)).params).arguments ?? message.params.arguments;
      }
      if (!this.#interceptMessage(message)) this.onmessage?.(message);
    } catch (error) {
      if (!(error instanceof SyntaxError)) this.onerror?.(error as Error);
    }
  }
}
