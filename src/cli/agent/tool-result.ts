import { encodeJsonLine } from "../../system/json.ts";
import type { Destination } from "./output.ts";

/** Returns a destination that prints a completed call as an MCP `CallToolResult`. It consumes the attachments. */
export function createToolResultPrinter(): Destination {
  const chunks: Buffer[] = [];
  return {
    write: (chunk) => chunks.push(chunk),
    close(result, print, { attachments, structuredContent }) {
      if (result.outcome !== "done") return result;
      const textBlocks = chunks.length > 0 ? [{ type: "text", text: Buffer.concat(chunks).toString() }] : [];
      const content = [...textBlocks, ...attachments.splice(0)];
      print(encodeJsonLine({ content, structuredContent, isError: Boolean(result.exit_code) }));
      return result;
    },
  };
}
