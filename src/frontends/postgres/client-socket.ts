import type { Socket } from "node:net";
import { MAX_WIRE_MESSAGE_BYTES } from "../../protocol/postgres-calls.ts";
import { WireDecoder, type WireMessage } from "../../protocol/postgres-wire.ts";

/** The socket stays readable below this backlog, so that a disconnection is noticed while a statement runs. */
const MAX_QUEUED_BYTES = 1024 * 1024;
const END_OF_INPUT: WireMessage = { type: "X", bytes: Buffer.alloc(0) };

/** A client's socket after its start-up packet, as a queue of messages. */
export class ClientSocket {
  readonly socket: Socket;
  readonly #queue: WireMessage[] = [];
  #queuedBytes = 0;
  #arrival = Promise.withResolvers<void>();

  /** Calls `onError` for input that is not a sequence of messages. */
  constructor(socket: Socket, onError: (error: Error) => void) {
    this.socket = socket;
    const decoder = new WireDecoder(MAX_WIRE_MESSAGE_BYTES);
    socket.once("close", () => this.#wakeReaders());
    socket.on("data", (chunk: Buffer) => {
      try {
        for (const message of decoder.decodeChunk(chunk)) {
          this.#queue.push(message);
          this.#queuedBytes += message.bytes.length;
        }
      } catch (error) {
        socket.pause();
        onError(error as Error);
      }
      if (this.#queuedBytes > MAX_QUEUED_BYTES) socket.pause();
      this.#wakeReaders();
    });
  }

  /** Resolves with the next message, and leaves it queued. A closed socket yields Terminate. */
  async peekMessage(): Promise<WireMessage> {
    while (this.#queue.length === 0 && this.socket.writable) {
      this.socket.resume();
      await this.#arrival.promise;
    }
    return (this.socket.writable && this.#queue[0]) || END_OF_INPUT;
  }

  async readMessage(): Promise<WireMessage> {
    const message = await this.peekMessage();
    this.skipMessage();
    return message;
  }

  #wakeReaders(): void {
    this.#arrival.resolve();
    this.#arrival = Promise.withResolvers();
  }

  skipMessage(): void {
    this.#queuedBytes -= this.#queue.shift()?.bytes.length ?? 0;
  }

  /** Writes of one event loop iteration leave in one system call. Returns false if the client is not reading. */
  write(bytes: Buffer): boolean {
    if (!this.socket.writable) return true;
    if (this.socket.writableCorked === 0) {
      this.socket.cork();
      setImmediate(() => this.socket.uncork());
    }
    return this.socket.write(bytes);
  }
}
