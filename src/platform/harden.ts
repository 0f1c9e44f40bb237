import { url as inspectorUrl } from "node:inspector";
import { createInvalidRequestError } from "../errors/errors.ts";
import { denyCoreFiles } from "./libc.ts";
import { platform } from "./platform.ts";

/**
 * Denies other processes of the same user access to this one's memory. Call it before reading a passphrase or a key.
 */
export function hardenProcess(): void {
  // Without a listener, SIGUSR1 starts Node's inspector, to which any local user can connect.
  if (process.listenerCount("SIGUSR1") === 0) process.on("SIGUSR1", () => {});
  if (denyCoreFiles() && platform.denyTracing() && inspectorUrl() === undefined) return;
  throw createInvalidRequestError(
    "This process is being traced or debugged, so it will not handle keys.",
    "Run it without a tracer, and check NODE_OPTIONS for --inspect.",
  );
}
