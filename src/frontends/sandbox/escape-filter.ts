// biome-ignore-all lint/suspicious/noControlCharactersInRegex: the patterns describe terminal control sequences
import { StringDecoder } from "node:string_decoder";

const ESC = "\x1b";
/** A longer sequence is discarded. This is above the length of any title or hyperlink. */
const MAX_SEQUENCE_LENGTH = 8192;
/** The 8-bit forms of OSC, DCS, CSI and the other introducers. */
const C1_CONTROLS = /[\x80-\x9f]/g;
/**
 * A control string, a CSI sequence or another escape sequence (ECMA-48), complete or not. A line feed also ends a
 * control string, so that a stray introducer does not hide all later output.
 */
const SEQUENCE = /\x1b(?:[\]PX^_][^\x07\x18\x1a\x1b\n]*(?:\x07|\x1b\\|\x1b$)?|\[[0-?]*[ -/]*[@-~]?|[ -/]*[0-~]?)/g;
const INCOMPLETE = /^\x1b(?:[\]PX^_][^\x07\x1b]*\x1b?|\[[0-?]*[ -/]*|[ -/]*)$/;
const ALLOWED = [
  // CSI, except media copy (`i`), which prints, and window operations (`t`), of which some type the title back.
  /^\x1b\[[0-?]*[ -/]*[@-hj-su-~]$/,
  // The window operations that report a size, or push and pop the title.
  /^\x1b\[(?:14|16|18|22|23)(?:;\d)*t$/,
  // Cursor, keypad, reset, line size and character set selection.
  /^\x1b(?:[78=>DEHMNOc]|[()*+#][0-~])$/,
  // OSC for titles, colors, hyperlinks, notifications, progress and prompt marks. ConEmu runs programs with other `9;N`.
  /^\x1b\](?:[0-24]|8|9(?=;4;|;[^\d])|1[0-2]|99|104|11[0-2]|133|777(?=;notify;))(?:;[^\x00-\x1f]*)?(?:\x07|\x1b\\)$/,
];

/**
 * Filters the sandbox's terminal output. Every ESC that it returns starts a complete sequence in `ALLOWED`, so the
 * terminal receives no clipboard access, file transfer or multiplexer passthrough, however the writes are split.
 */
export class EscapeFilter {
  /** Whether an OSC 52 sequence was removed. */
  hasBlockedClipboard = false;
  readonly #decoder = new StringDecoder("utf8");
  #incompleteSequence = "";

  filterChunk(chunk: Buffer): string {
    const text = this.#incompleteSequence + this.#decoder.write(chunk).replace(C1_CONTROLS, "");
    this.#incompleteSequence = "";
    return text.replace(SEQUENCE, (sequence: string, offset: number) => {
      if (sequence.startsWith(`${ESC}]52;`)) this.hasBlockedClipboard = true;
      if (offset + sequence.length === text.length && INCOMPLETE.test(sequence)) {
        this.#incompleteSequence = truncateSequence(sequence);
        return "";
      }
      return sequence.length <= MAX_SEQUENCE_LENGTH && ALLOWED.some((pattern) => pattern.test(sequence))
        ? sequence
        : "";
    });
  }
}

/** Bounds an incomplete `sequence`. The result is still over the length limit, and continues in the same parser state. */
function truncateSequence(sequence: string): string {
  return sequence.length > MAX_SEQUENCE_LENGTH ? sequence.slice(0, MAX_SEQUENCE_LENGTH) + sequence.at(-1) : sequence;
}
