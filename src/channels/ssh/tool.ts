import {
  CONNECTION_PROPERTY,
  createListing,
  createStringProperty,
  MAX_BYTES_PROPERTY,
  type ToolDefinition,
} from "../../channel-api/tool.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";

export const sshTool: ToolDefinition = {
  listing: createListing({
    name: "ssh_exec",
    description: "Runs one command on a server through a named connection. For root, use an operation.",
    properties: {
      connection: createStringProperty("A connection's name. For a fleet: name/host, name/* or name/a,b"),
      command: createStringProperty("One command, or a pipeline: a | b"),
      stdin: createStringProperty("The command's standard input. A person must approve a command that has any"),
      timeout_s: { type: "number", description: "Default 60" },
      batch_size: { type: "integer", description: "For a fleet: hosts at a time. Stops at the first failure" },
      max_bytes: MAX_BYTES_PROPERTY,
    },
    required: ["connection", "command"],
  }),
  buildRequest: ({ connection, command, stdin, timeout_s: timeoutS, batch_size: batchSize, max_bytes: maxBytes }) => ({
    call: { kind: "ssh", connection, command, timeoutS, batchSize },
    body: encodeStdin(stdin),
    output: { maxBytes },
  }),
};

export const copyTool: ToolDefinition = {
  listing: createListing({
    name: "ssh_copy",
    description: "Copies one file from or to a server through a named connection.",
    properties: {
      connection: CONNECTION_PROPERTY,
      direction: { type: "string", enum: ["get", "put"] },
      remote_path: createStringProperty("An absolute path"),
      local_path: createStringProperty("A file in the working directory. For get, a new one"),
    },
    required: ["connection", "direction", "remote_path", "local_path"],
  }),
  buildRequest({ connection, direction, remote_path: remotePath, local_path: localPath }) {
    if (typeof localPath !== "string")
      throw createInvalidRequestError("local_path must be a path.", "Correct it and retry.");
    const call = { kind: "ssh-copy", connection, direction, remotePath };
    const fileArgument = "local_path";
    return direction === "put"
      ? { call, bodyFile: localPath, fileArgument }
      : { call, output: { saveTo: localPath }, fileArgument };
  },
};

function encodeStdin(stdin: unknown): Buffer | undefined {
  if (stdin === undefined) return undefined;
  if (typeof stdin === "string") return Buffer.from(stdin);
  throw createInvalidRequestError("stdin must be a string.", "Correct it and retry.");
}
