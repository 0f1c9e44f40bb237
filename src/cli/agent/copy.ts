// The arguments and the local file of `sp cp`.
import { statSync } from "node:fs";
import { basename, join } from "node:path";
import { isatty } from "node:tty";
import type { CopyCall } from "../../channels/ssh/types.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { formatMegabytes, Progress } from "../progress.ts";
import type { Destination } from "./output.ts";
import { SavedFile } from "./saved-file.ts";

/** A local path that contains a colon can be written with a leading `./`. */
const REMOTE_ARGUMENT = /^(\w[\w.-]*(?:\/[^/:]+)?):(.*)$/s;

/** As in cp, a `target` that is a directory receives the name of `source`. A remote directory needs a trailing slash. */
export function parseCopyArguments(source: string, target: string): { call: CopyCall; localPath: string } {
  const [remoteSource, remoteTarget] = [REMOTE_ARGUMENT.exec(source), REMOTE_ARGUMENT.exec(target)];
  if (Boolean(remoteSource) === Boolean(remoteTarget)) {
    throw createInvalidRequestError(
      "Exactly one of source and target must have the form CONNECTION:PATH.",
      "For example: sp cp web-inspect-prod:/var/log/app/error.log .",
    );
  }
  const [, connection = "", path = ""] = remoteSource ?? remoteTarget ?? [];
  if (/[*,!]/.test(connection)) {
    throw createInvalidRequestError("A copy takes no host pattern.", "Name one member, as in FLEET/HOST:PATH.");
  }
  if (remoteTarget) {
    const remotePath = path.endsWith("/") && source !== "-" ? path + basename(source) : path;
    return { call: { kind: "ssh-copy", connection, direction: "put", remotePath }, localPath: source };
  }
  const isDirectory = target.endsWith("/") || statSync(target, { throwIfNoEntry: false })?.isDirectory();
  const localPath = isDirectory ? join(target, basename(path)) : target;
  return { call: { kind: "ssh-copy", connection, direction: "get", remotePath: path }, localPath };
}

/** Saves a get to `path`. Unlike `-o`, it prints no partial content after a failure. */
export function createDownloadDestination(path: string): Destination {
  const file = new SavedFile(path);
  return { write: (chunk) => file.write(chunk), close: (result) => file.close(result) };
}

/** Shows the progress of a put on a terminal. */
export function createUploadDestination(): Destination {
  const progressLine = isatty(2) ? new Progress() : undefined;
  return {
    write: () => {},
    showProgress: ({ progress, total = 0 }) =>
      progressLine?.show(() => `Sending: ${formatMegabytes(progress)} of ${formatMegabytes(total)}`),
    close(result) {
      progressLine?.end();
      return result;
    },
  };
}
