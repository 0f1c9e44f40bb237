import { hash, randomUUID } from "node:crypto";
import { SealpostError } from "../errors/errors.ts";

/** For one session. Bytes count too, because a secret is found at any offset of a value. */
export const ENVIRONMENT_LIMITS = { valueCount: 10_000, byteCount: 2 * 1024 * 1024 };
/** 52 bits, which a number holds exactly. */
const DIGEST_HEX_LENGTH = 13;
/** Keeps a caller from computing a new value whose truncated digest equals that of a counted one. */
const SALT = randomUUID();

/** Bounds the distinct values that one session has tested against the vault, since each test confirms a guess. */
export class EnvironmentQuota {
  #digests = new Set<number>();
  #byteCount = 0;

  /** Counts the new ones among `values`, and returns how many there are. Throws `too_large`, counting none, past a limit. */
  chargeValues(values: string[]): number {
    const newDigests = new Set<number>();
    let byteCount = this.#byteCount;
    for (const value of values) {
      const digest = Number.parseInt(hash("sha256", SALT + value).slice(0, DIGEST_HEX_LENGTH), 16);
      if (this.#digests.has(digest) || newDigests.has(digest)) continue;
      newDigests.add(digest);
      byteCount += Buffer.byteLength(value);
    }
    if (
      this.#digests.size + newDigests.size > ENVIRONMENT_LIMITS.valueCount ||
      byteCount > ENVIRONMENT_LIMITS.byteCount
    ) {
      throw new SealpostError(
        "too_large",
        `A session may have at most ${ENVIRONMENT_LIMITS.valueCount} distinct environment values, of ${ENVIRONMENT_LIMITS.byteCount} bytes in total, checked for secrets.`,
        "Unset the variables whose values change for each command, or restart the agent to start a new session.",
      );
    }
    for (const digest of newDigests) this.#digests.add(digest);
    this.#byteCount = byteCount;
    return newDigests.size;
  }
}
