import { buildPublicKey, requireField } from "../../catalog/build-fields.ts";
import type { CatalogLocation } from "../../channel-api/location.ts";
import type { ConnectionIdentity } from "../../channel-api/types.ts";
import type { MemberInput } from "./schema.ts";
import type { HostConnection } from "./types.ts";

/** Git reads a leading dash as an option and runs a program for `helper::`. A password belongs in the vault. */
const UNSAFE_MAILBOX = /^-|^[\w+.-]+::|\p{Cc}|:\/\/[^/@]*:[^/@]*@/u;

export function buildHostConnection(
  { name, reportKey, mailbox, via, cosign }: MemberInput,
  identity: ConnectionIdentity,
  location: CatalogLocation,
): HostConnection {
  if ((mailbox === undefined) === (via === undefined)) location.addError("Give exactly one of mailbox and via.");
  if (mailbox !== undefined && UNSAFE_MAILBOX.test(mailbox)) {
    location.getChild("mailbox").addError("Write a git URL or path, with no password in it.");
  }
  if (cosign && mailbox === undefined) location.getChild("cosign").addError("A second signature needs a mailbox.");
  return {
    ...identity,
    channel: "host",
    hostName: requireField(name, location.getChild("name")),
    reportKey: buildPublicKey(reportKey, ["ssh-ed25519"], location.getChild("reportKey"), "what sp-host enrol printed"),
    mailbox,
    via,
    cosign,
  };
}
