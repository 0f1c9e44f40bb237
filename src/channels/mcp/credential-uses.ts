import type { CredentialUse } from "../../channel-api/credential-use.ts";
import type { PlannedAction } from "../../channel-api/types.ts";
import { getAuthType } from "../http/auth/registry.ts";
import { listEndpointSecrets } from "../http/secret-bindings.ts";
import { getServerAddress } from "./build.ts";
import { buildToolAction } from "./plan.ts";
import type { McpConnection } from "./types.ts";

const CHECK_METHOD = "tools/list";

/** The check lists the server's tools, and calls none. */
export function listCredentialUses(connection: McpConnection, secretNames: string[]): CredentialUse[] {
  const { server } = connection;
  if (server.transport !== "http") return [];
  const { endpoint } = server;
  if (!listEndpointSecrets(endpoint).some((name) => secretNames.includes(name))) return [];
  const planAction = (): PlannedAction => ({ ...buildToolAction(connection, ""), detail: CHECK_METHOD });
  return [
    {
      connection,
      target: getServerAddress(server),
      check: { description: CHECK_METHOD, planAction },
      generatesValue: false,
      anonymousConnection: { ...connection, server: { ...server, endpoint: { ...endpoint, auth: { type: "none" } } } },
      splitValue: (value) => getAuthType(endpoint.auth).splitSecretValue?.(endpoint.auth, value),
    },
  ];
}
