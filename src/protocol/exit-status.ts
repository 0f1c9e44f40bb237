import type { Result } from "./call.ts";

/**
 * Whether the remote side reported something other than success, so that the output is not the requested content.
 * A redirect or a 304 counts, since its body is not the resource either.
 */
export function isUnsuccessful({ status = 0, exit_code: exitCode = 0 }: Pick<Result, "status" | "exit_code">): boolean {
  return status >= 300 || exitCode !== 0;
}
