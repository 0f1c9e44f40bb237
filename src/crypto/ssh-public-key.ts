import { createHash } from "node:crypto";
import type { ServerHostKeyAlgorithm } from "ssh2";

/** The supported key types in order of preference, each with its host key signature algorithms. */
export const HOST_KEY_ALGORITHMS = new Map<string, ServerHostKeyAlgorithm[]>([
  ["ssh-ed25519", ["ssh-ed25519"]],
  ["ecdsa-sha2-nistp256", ["ecdsa-sha2-nistp256"]],
  ["ecdsa-sha2-nistp384", ["ecdsa-sha2-nistp384"]],
  ["ecdsa-sha2-nistp521", ["ecdsa-sha2-nistp521"]],
  ["ssh-rsa", ["rsa-sha2-512", "rsa-sha2-256"]],
]);

/** Splits a line such as `ssh-ed25519 AAAA… comment`. */
export function parseHostKey(line: string): { kind: string; blob: Buffer } {
  const [kind = "", base64 = ""] = line.trim().split(/\s+/);
  return { kind, blob: Buffer.from(base64, "base64") };
}

/** Returns the key type, which is the first string of the public key `blob`. */
export function readKeyType(blob: Buffer): string {
  return readWireStrings(blob)[0] ?? "";
}

/** Decodes length-prefixed SSH strings as Latin-1, and stops at the first truncated one. */
export function readWireStrings(bytes: Buffer): string[] {
  const strings: string[] = [];
  for (let start = 4; start <= bytes.length;) {
    const end = start + bytes.readUInt32BE(start - 4);
    if (end > bytes.length) break;
    strings.push(bytes.toString("latin1", start, end));
    start = end + 4;
  }
  return strings;
}

/** Returns the encoded size of `strings` in bytes. */
export function getWireLength(strings: string[]): number {
  return strings.reduce((sum, text) => sum + 4 + text.length, 0);
}

/** Formats the fingerprint of `blob` as `ssh-keygen -l` does. */
export function formatFingerprint(blob: Buffer): string {
  return `SHA256:${createHash("sha256").update(blob).digest("base64").replace(/=+$/, "")}`;
}
