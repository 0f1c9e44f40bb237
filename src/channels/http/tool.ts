import {
  CONNECTION_PROPERTY,
  createListing,
  createStringProperty,
  MAX_BYTES_PROPERTY,
  parseObjectArgument,
  type ToolArguments,
  type ToolDefinition,
  type ToolRequest,
} from "../../channel-api/tool.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { encodeHeaders } from "../../protocol/header-bytes.ts";

export const httpTool: ToolDefinition = {
  listing: createListing({
    name: "http_request",
    description: "Calls an HTTP API through a named connection. Sealpost adds the credential: send none.",
    properties: {
      connection: CONNECTION_PROPERTY,
      method: createStringProperty("GET, POST and so on"),
      path: createStringProperty("A path such as /repos/acme/api, or a full URL on one of the connection's endpoints"),
      query: { type: "object", description: "Query parameters", additionalProperties: { type: "string" } },
      headers: { type: "object", description: "Request headers", additionalProperties: { type: "string" } },
      body: createStringProperty("The request's body. JSON is sent as application/json unless headers say otherwise"),
      body_file: createStringProperty("Sends this file, from inside the working directory, as the body"),
      save_to: createStringProperty(
        "Saves the whole response to this new file inside the working directory. Needed for binary data",
      ),
      max_bytes: MAX_BYTES_PROPERTY,
    },
    required: ["connection", "method", "path"],
  }),
  buildRequest,
};

function buildRequest(args: ToolArguments): ToolRequest {
  const { connection = "", method, path, body = "", body_file: bodyFile } = args;
  if (args.body !== undefined && bodyFile !== undefined) {
    throw createInvalidRequestError("body and body_file are mutually exclusive.", "Omit one of them.");
  }
  const bodyText = typeof body === "string" ? body : JSON.stringify(body);
  // The daemon converts or rejects a value that is not a string.
  let headers = parseObjectArgument(args, "headers") as Record<string, string> | undefined;
  if (/^\s*[[{]/.test(bodyText) && !Object.keys(headers ?? {}).some((name) => name.toLowerCase() === "content-type")) {
    headers = { ...headers, "content-type": "application/json" };
  }
  const query = parseObjectArgument(args, "query");
  return {
    call: { kind: "http", connection, method, path, query, headers: headers && encodeHeaders(headers) },
    body: bodyText === "" ? undefined : Buffer.from(bodyText),
    bodyFile,
    output: { saveTo: args.save_to, maxBytes: args.max_bytes },
  };
}
