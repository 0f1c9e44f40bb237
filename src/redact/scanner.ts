import type { Secret } from "../crypto/secret.ts";
import { Matcher } from "./matcher.ts";
import { listPatterns } from "./patterns.ts";
import { TAIL_BYTES, Window } from "./window.ts";

export interface ScanMatch {
  label: string;
  /** In bytes from the start of the stream. */
  offset: number;
  length: number;
}

export interface ScanStream {
  /** `chunk` is neither modified nor retained, so one buffer can serve every read. */
  push(chunk: Buffer): ScanMatch[];
  end(): ScanMatch[];
}

/**
 * Prepares a search for `secrets` in every form that the redactor masks except hex dumps, and returns a function
 * that starts it on one stream. Well-known formats are not searched for.
 */
export function createScanner(secrets: Iterable<readonly [label: string, value: Secret]>): () => ScanStream {
  const matcher = new Matcher({
    secrets: [...secrets].flatMap(([label, value]) => listPatterns(value.reveal(), label)),
  });
  return (): ScanStream => {
    const window = new Window();
    /** For each label, the stream offset at which its last match ends. */
    const endOffsets = new Map<string, number>();
    return {
      push(chunk: Buffer): ScanMatch[] {
        window.append(chunk);
        const matches: ScanMatch[] = [];
        for (const { start, end, tag } of matcher.search(window.bytes, window.searchIndex)) {
          const offset = window.offset + start;
          const previousEnd = endOffsets.get(tag) ?? 0;
          // The blocks of a long value overlap, and count as one occurrence.
          if (offset >= previousEnd) matches.push({ label: tag, offset, length: end - start });
          endOffsets.set(tag, Math.max(previousEnd, window.offset + end));
        }
        window.advance(window.bytes.length, TAIL_BYTES);
        return matches;
      },
      end: (): ScanMatch[] => [],
    };
  };
}
