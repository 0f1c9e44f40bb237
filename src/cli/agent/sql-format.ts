import { StringDecoder } from "node:string_decoder";
import type { Result } from "../../protocol/call.ts";
import type { OutputConverter } from "./output.ts";

export const SQL_FORMATS = ["lines", "csv", "json"] as const;

/**
 * Converts the daemon's lines, which are already masked, to CSV or to JSON. The first line of a result has its column
 * names, and an empty line precedes a further result.
 */
export class SqlResultConverter implements OutputConverter {
  readonly #format: "csv" | "json";
  readonly #decoder = new StringDecoder();
  #partialLine = "";
  #lineCount = 0;

  constructor(format: "csv" | "json") {
    this.#format = format;
  }

  convertChunk(chunk: Buffer): Buffer {
    const lines = this.#decoder.write(chunk).split("\n");
    lines[0] = this.#partialLine + lines[0];
    this.#partialLine = lines.pop() ?? "";
    return Buffer.from(lines.map((line) => this.#convertLine(line)).join(""));
  }

  /** The JSON of a failed statement stays unterminated, so that no program takes it for a whole result. */
  finish({ outcome, exit_code: exitCode }: Result): Buffer {
    if (this.#format === "csv" || outcome !== "done" || exitCode) return Buffer.alloc(0);
    return Buffer.from(this.#lineCount === 0 ? '{"columns":[],"rows":[]}\n' : "\n]}\n");
  }

  #convertLine(line: string): string {
    const lineIndex = this.#lineCount;
    this.#lineCount = line === "" ? 0 : lineIndex + 1;
    if (this.#format === "csv") return `${line && JSON.parse(line).map(formatCsvField).join(",")}\n`;
    if (line === "") return "\n]}\n";
    return lineIndex === 0 ? `{"columns":${line},"rows":[` : `${lineIndex > 1 ? "," : ""}\n${line}`;
  }
}

/** As in PostgreSQL's CSV, NULL is an empty field, and an empty string is quoted. */
function formatCsvField(value: unknown): string {
  const text = String(value ?? "");
  return value === "" || /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
