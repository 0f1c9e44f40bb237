import type { KeyObject } from "node:crypto";
import { encodeJsonLine, parseJson } from "../system/json.ts";
import { signMessage, verifyMessage } from "./sshsig.ts";

/** One line of JSON with its newline, and the armoured signature of exactly those bytes. */
export interface SignedMessage {
  message: Buffer;
  signature: Buffer;
}

export function signJson(key: KeyObject, namespace: string, value: object): SignedMessage {
  const message = encodeJsonLine(value);
  return { message, signature: Buffer.from(signMessage(key, namespace, message)) };
}

/** Returns the parsed `message`, or undefined unless one of `trustedKeys` signed it. Verifies before it parses. */
export function parseVerifiedJson(
  trustedKeys: string[],
  namespace: string,
  { message, signature }: SignedMessage,
): unknown {
  return verifyMessage(trustedKeys, namespace, message, signature.toString())
    ? parseJson(message.toString())
    : undefined;
}

/** On a stream, the signature follows the line. */
export function joinSigned({ message, signature }: SignedMessage): Buffer {
  return Buffer.concat([message, signature]);
}

export function splitSigned(bytes: Buffer): SignedMessage {
  const end = bytes.indexOf("\n") + 1;
  return { message: bytes.subarray(0, end), signature: bytes.subarray(end) };
}
