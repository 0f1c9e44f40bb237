import type { CallToolResult } from "@modelcontextprotocol/server";
import {
  DEFAULT_MAX_BYTES,
  type OutputOptions,
  type ToolArguments,
  type ToolDefinition,
  type ToolRequest,
} from "../../channel-api/tool.ts";
import type { AgentClient, PendingCall, Upload } from "../../client/agent.ts";
import { SealpostError } from "../../errors/errors.ts";
import type { Progress } from "../../protocol/data-records.ts";
import type { Call } from "../../protocol/messages.ts";
import { createProjectFile, openProjectFile } from "./files.ts";
import { buildToolResult, ResultCollector } from "./result-collector.ts";
import { normalizeArguments } from "./tools.ts";

const MAX_PENDING_REQUEST_COUNT = 1000;

type ResultCallback = (result: CallToolResult) => void;
type ProgressCallback = (progress: Progress) => void;

/** Converts tool calls to daemon calls. */
export class McpFrontend {
  /** The output options of each pending request, for the `wait` call that fetches its result. */
  readonly #outputsByRequestId = new Map<string, OutputOptions>();
  readonly #client: AgentClient;
  /** Called after each call that the daemon completed, which implies a grant. */
  readonly #onCallDone: () => void;

  constructor(client: AgentClient, onCallDone: () => void) {
    this.#client = client;
    this.#onCallDone = onCallDone;
  }

  /**
   * Calls `tool`, and passes its result to `onResult` once. Returns the daemon call, or undefined if `args` were
   * rejected, in which case `onResult` has already been called.
   */
  callTool(
    tool: ToolDefinition,
    args: ToolArguments,
    onResult: ResultCallback,
    onProgress?: ProgressCallback,
  ): PendingCall | undefined {
    try {
      return this.#sendRequest(tool.buildRequest(normalizeArguments(tool, args)), onResult, onProgress);
    } catch (error) {
      if (!(error instanceof SealpostError)) throw error;
      onResult(buildToolResult({ outcome: "refused", ...error.toJSON() }));
      return undefined;
    }
  }

  #sendRequest(request: ToolRequest, onResult: ResultCallback, onProgress?: ProgressCallback): PendingCall {
    const call = request.call as Call;
    const output = (call.kind === "wait" ? this.#outputsByRequestId.get(call.requestId) : request.output) ?? {};
    const file = output.saveTo === undefined ? undefined : createProjectFile(output.saveTo, request.fileArgument);
    let body: Upload | undefined;
    try {
      body = request.bodyFile === undefined ? request.body : openProjectFile(request.bodyFile, request.fileArgument);
    } catch (error) {
      file?.close(false);
      throw error;
    }
    const maxBytes = file || call.kind === "describe" ? undefined : ((output.maxBytes ?? DEFAULT_MAX_BYTES) as number);
    const collector = new ResultCollector(
      { file, maxBytes, onProgress },
      ({ outcome, request_id: requestId = "" }, toolResult) => {
        if (outcome === "pending") this.#storeOutputOptions(requestId, output);
        else this.#outputsByRequestId.delete(requestId);
        onResult(toolResult);
        if (outcome === "done") this.#onCallDone();
      },
    );
    return this.#client.call({ call, maxBytes, output: file ? "file" : "inline" }, body, collector);
  }

  #storeOutputOptions(requestId: string, output: OutputOptions): void {
    const outputs = this.#outputsByRequestId;
    outputs.set(requestId, output);
    if (outputs.size > MAX_PENDING_REQUEST_COUNT) outputs.delete(outputs.keys().next().value as string);
  }
}
