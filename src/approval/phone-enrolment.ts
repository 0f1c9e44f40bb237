import * as z from "zod";
import { hashValue } from "../crypto/digest.ts";
import { createInvalidRequestError } from "../errors/errors.ts";

/** The name of a passkey or a phone. The audit log and host orders quote it, so it has no control or bracket. */
export const passkeyNameSchema = z
  .string()
  .trim()
  .regex(/^[\p{L}\p{N}][\p{L}\p{M}\p{N} .'’_-]{0,39}$/u, "a name is up to 40 letters, digits, spaces and . ' _ -");

export function parsePasskeyName(text: string): string {
  const parsed = passkeyNameSchema.safeParse(text);
  if (parsed.success) return parsed.data;
  throw createInvalidRequestError(
    "The name is missing or invalid.",
    "Use up to 40 letters, digits, spaces and . ' _ -",
  );
}

/** Returns the origin that `text` names, or undefined unless it is https:// and a domain name, as passkeys require. */
export function parseRemoteOrigin(text: string): string | undefined {
  const url = URL.parse(text.trim());
  const isOrigin = url?.protocol === "https:" && url.href === `${url.origin}/`;
  return isOrigin && /^([a-z\d-]+\.)*[a-z][a-z\d-]*$/.test(url.hostname) ? url.origin : undefined;
}

/** Returns the request digest for issuing an enrolment code, whose holder could then approve any request. */
export function getPhoneEnrolmentDigest(challenge: string, name: string, origin: string): string {
  return hashValue(["enrol phone", challenge, name, origin]);
}
