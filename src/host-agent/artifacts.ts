import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname } from "node:path";
import { createInvalidRequestError, getSystemCode } from "../errors/errors.ts";
import type { Account } from "../system/child.ts";

const ARTIFACT_MAX_BYTES = 8 * 1024 ** 3;

/** Copies `source` to `copy`, which only root can write. Returns `copy` if its SHA-256 equals `digest`, or throws. */
export function copyArtifact(source: string, copy: string, digest: string, reader: Account): string {
  let cause = "it is not a plain file with that digest";
  try {
    fs.mkdirSync(dirname(copy), { recursive: true, mode: 0o711 });
    if (copyAndDigest(source, copy) === digest) {
      fs.chownSync(copy, 0, reader.gid);
      fs.chmodSync(copy, 0o440);
      return copy;
    }
  } catch (error) {
    cause = `it cannot be copied (${getSystemCode(error)})`;
  }
  const hint = "Stage the reviewed file there, and ask again.";
  throw createInvalidRequestError(`The artifact at ${source} was not used: ${cause}.`, hint);
}

/** Returns the digest of the bytes written to `copy`, even if `source` changes during the copy. */
function copyAndDigest(source: string, copy: string): string | undefined {
  const sourceFd = fs.openSync(source, fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK);
  try {
    const stats = fs.fstatSync(sourceFd);
    if (!stats.isFile() || stats.size > ARTIFACT_MAX_BYTES) return undefined;
    const hash = createHash("sha256");
    const buffer = Buffer.alloc(1024 * 1024);
    fs.writeFileSync(copy, "", { flag: "wx", mode: 0o600 });
    for (let position = 0; position < stats.size; position += buffer.length) {
      const chunk = buffer.subarray(0, fs.readSync(sourceFd, buffer));
      hash.update(chunk);
      fs.appendFileSync(copy, chunk);
    }
    return hash.digest("hex");
  } finally {
    fs.closeSync(sourceFd);
  }
}
