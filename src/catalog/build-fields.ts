// Validation of the fields that several channels have.
import type { CatalogLocation } from "../channel-api/location.ts";
import { getWireLength, parseHostKey, readWireStrings } from "../crypto/ssh-public-key.ts";

/** Returns `rules` in canonical form, sorted because their order has no meaning. Reports what `normalizeRule` throws. */
export function buildRules(
  rules: string[] | null | undefined,
  normalizeRule: (rule: string) => string,
  location: CatalogLocation,
): string[] {
  const normalized = (rules ?? []).flatMap(
    (rule, index) => location.getChild(index).catchError(() => normalizeRule(rule)) ?? [],
  );
  return [...new Set(normalized)].sort();
}

/** For a key that the schema leaves optional because a fleet's member can inherit it. */
export function requireField(value: string | undefined, location: CatalogLocation): string {
  if (value === undefined) location.addError("This key is missing. Add it.");
  return value ?? "";
}

/** Returns the OpenSSH public key in `input` as `type base64`, without its comment. `source` says where to find one. */
export function buildPublicKey(
  input: string | undefined,
  keyTypes: string[],
  location: CatalogLocation,
  source: string,
): string {
  const { kind: keyType, blob } = parseHostKey(input ?? "");
  const fields = readWireStrings(blob);
  const isComplete = fields.length > 1 && fields[0] === keyType && getWireLength(fields) === blob.length;
  if (!keyTypes.includes(keyType) || !isComplete) {
    location.addError(`Give the whole public key, as "ssh-ed25519 AAAA…". Copy it from ${source}.`);
  }
  return `${keyType} ${blob.toString("base64")}`;
}
