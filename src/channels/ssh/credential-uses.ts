import type { CredentialUse } from "../../channel-api/credential-use.ts";
import { formatSshTarget } from "./plan.ts";
import type { SshAction, SshConnection } from "./types.ts";

/** Not a valid secret name, so it collides with none. */
const KEY_ALIAS = "the old key";

export function listCredentialUses(connection: SshConnection, secretNames: string[]): CredentialUse[] {
  if (!secretNames.includes(connection.key)) return [];
  const target = formatSshTarget(connection);
  // The check only authenticates, so it has no command.
  const action: SshAction = { channel: "ssh", connection: connection.name, command: "", timeoutS: 0 };
  const check = { description: "log in", planAction: () => ({ action, target, detail: "log in" }) };
  const aliased = { connection: { ...connection, key: KEY_ALIAS }, name: connection.key, alias: KEY_ALIAS };
  return [{ connection, target, check, generatesValue: true, aliased }];
}
