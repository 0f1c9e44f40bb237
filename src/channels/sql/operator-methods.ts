import * as z from "zod";
import { Secret } from "../../crypto/secret.ts";
import { createInvalidRequestError } from "../../errors/errors.ts";
import { type ChannelServices, defineChannelMethod } from "../operator-method.ts";
import { formatSqlTarget } from "./plan.ts";
import { configSchema } from "./schema.ts";
import type { SqlConnection } from "./types.ts";

/** `password` is the value, which is not stored yet, and `ca` is PEM text. */
const loginSchema = z.object({
  ...configSchema.shape,
  port: z.int(),
  password: z.string(),
});

export const SQL_METHODS = {
  /** Runs in the daemon, because only it can log in to a jump host. */
  listDatabasePrivileges: defineChannelMethod({
    schema: loginSchema,
    role: "operator",
    handler: (login, { services }) => listDatabasePrivileges(login, services),
  }),
};

async function listDatabasePrivileges(
  { password, ...login }: z.output<typeof loginSchema>,
  services: ChannelServices,
): Promise<string[]> {
  const [{ listServerPrivileges }, { createSocketOpener, openDirectSocket }, { SshPool }] = await Promise.all([
    import("./role.ts"),
    import("./socket.ts"),
    import("../ssh/pool.ts"),
  ]);
  const connection = { ...login, password: "in the URL" } as SqlConnection;
  const catalog = services.getCatalog();
  const jumpHost = login.via === undefined ? undefined : catalog.connections.get(login.via);
  if (login.via !== undefined && jumpHost?.channel !== "ssh") {
    throw createInvalidRequestError(
      `via is ${login.via}, which is not an SSH connection.`,
      "`sp config` shows the names.",
    );
  }
  const openSocket = jumpHost
    ? createSocketOpener(connection, services.environment.getService(SshPool), {
        catalog,
        secrets: services.createScopedSecrets(catalog, jumpHost),
      })
    : (): ReturnType<typeof openDirectSocket> => openDirectSocket(connection);
  await services.commitRecord({ event: "role_checked", name: login.via, detail: formatSqlTarget(connection) });
  return listServerPrivileges(connection, new Secret(password), openSocket);
}
