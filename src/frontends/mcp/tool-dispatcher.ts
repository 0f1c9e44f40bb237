import {
  type CallToolResult,
  type JSONRPCMessage,
  type JSONRPCRequest,
  PROTOCOL_VERSION_META_KEY,
  ProtocolError,
  ProtocolErrorCode,
} from "@modelcontextprotocol/server";
import type { ToolArguments } from "../../channel-api/tool.ts";
import type { McpFrontend } from "./frontend.ts";
import { ProgressReporter } from "./progress.ts";
import type { ToolList } from "./tool-list.ts";

interface DirectCall {
  detach?: () => void;
  isCancelled?: boolean;
}

/**
 * Serves `tools/call`, either for the SDK or directly. A cancelled call is detached and its request stays open, because
 * a client that has timed out may repeat the call.
 */
export class ToolDispatcher {
  /** The calls that `interceptMessage` started and that are neither complete nor cancelled, by JSON-RPC id. */
  readonly #directCalls = new Map<unknown, DirectCall>();
  readonly #tools: ToolList;
  readonly #frontend: McpFrontend;

  constructor(tools: ToolList, frontend: McpFrontend) {
    this.#tools = tools;
    this.#frontend = frontend;
  }

  /** Serves a request that the SDK has dispatched. Rejects with a `ProtocolError` if `params` are invalid. */
  handleRequest(params: JSONRPCRequest["params"], signal: AbortSignal): Promise<CallToolResult> {
    return new Promise((resolve) => {
      const detach = this.#startCall(params, (result) => {
        // The SDK retains `signal` after the response, and the listener would retain `result`.
        signal.onabort = null;
        resolve(result);
      });
      if (detach) signal.onabort = detach;
    });
  }

  /**
   * Serves `message` if it is a valid `tools/call` request, and returns whether it did. This avoids the cost of the
   * SDK's dispatch. It requires a revision before 2026-07-28, whose results the SDK would send unchanged.
   */
  interceptMessage(message: JSONRPCMessage): boolean {
    if (!("method" in message)) return false;
    const { method, params } = message;
    if (method === "notifications/cancelled") this.#cancelDirectCall(params?.requestId);
    if (method !== "tools/call" || !("id" in message) || params?._meta?.[PROTOCOL_VERSION_META_KEY]) return false;
    const { id } = message;
    const entry: DirectCall = {};
    this.#directCalls.set(id, entry);
    try {
      entry.detach = this.#startCall(params, (result) => {
        if (entry.isCancelled) return;
        this.#directCalls.delete(id);
        sendMessage({ jsonrpc: "2.0", id, result });
      });
      return true;
    } catch {
      // Nothing was sent to the daemon. `handleRequest` throws the same error, which the SDK converts to a response.
      this.#directCalls.delete(id);
      return false;
    }
  }

  #cancelDirectCall(id: unknown): void {
    const entry = this.#directCalls.get(id);
    if (!entry) return;
    this.#directCalls.delete(id);
    entry.isCancelled = true;
    entry.detach?.();
  }

  /** Returns a function that detaches the call, or undefined if `onResult` has already been called. */
  #startCall(params: JSONRPCRequest["params"], onResult: (result: CallToolResult) => void): (() => void) | undefined {
    const tool = this.#tools.findTool(params?.name as string);
    if (!tool) throw new ProtocolError(ProtocolErrorCode.InvalidParams, "There is no such tool.");
    const args = params?.arguments ?? {};
    if (typeof args !== "object" || Array.isArray(args)) {
      throw new ProtocolError(ProtocolErrorCode.InvalidParams, "A tool's arguments must be an object.");
    }
    const progressToken = params?._meta?.progressToken;
    const reporter = progressToken === undefined ? undefined : new ProgressReporter(progressToken, sendMessage);
    const handleResult = (result: CallToolResult): void => {
      reporter?.stop();
      onResult(result);
    };
    const call = this.#frontend.callTool(tool, args as ToolArguments, handleResult, reporter?.forwardProgress);
    if (!call) return undefined;
    return () => {
      reporter?.stop();
      call.detach();
    };
  }
}

/** The responses to one read from the daemon share one system call. */
function sendMessage(message: JSONRPCMessage): void {
  if (process.stdout.writableCorked === 0) {
    process.stdout.cork();
    process.nextTick(() => process.stdout.uncork());
  }
  process.stdout.write(`${JSON.stringify(message)}\n`);
}
