// Checks that a role is confined to its databases.

import type { Secret } from "../../crypto/secret.ts";
import type { OpenSocket } from "./socket.ts";
import type { SqlConnection } from "./types.ts";

const POSTGRES_PRIVILEGES_QUERY = `
SELECT 'superuser' FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER')
UNION SELECT 'CREATEROLE' FROM pg_roles WHERE rolcreaterole AND pg_has_role(oid, 'MEMBER')
UNION SELECT rolname::text FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')
  AND rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')
UNION SELECT proname::text FROM pg_proc WHERE has_function_privilege(oid, 'EXECUTE')
  AND proname IN ('pg_read_file', 'pg_read_binary_file', 'lo_import', 'lo_export')
ORDER BY 1 DESC`;

const MYSQL_SERVER_PRIVILEGE = /\b(ALL PRIVILEGES|SUPER|FILE|CREATE USER|SYSTEM_VARIABLES_ADMIN|INSERT|UPDATE)\b/g;

/** Logs in, and returns the role's privileges that reach the server's files or other accounts. */
export async function listServerPrivileges(
  connection: SqlConnection,
  password: Secret,
  openSocket: OpenSocket,
): Promise<string[]> {
  if (connection.engine === "postgres") {
    const { connectPostgres } = await import("./postgres/connect.ts");
    const client = await connectPostgres(connection, password, openSocket);
    const { rows } = await client
      .query({ text: POSTGRES_PRIVILEGES_QUERY, rowMode: "array" })
      .finally(() => client.end());
    return rows.flat();
  }
  const { connectMysql } = await import("./mysql/connect.ts");
  const client = (await connectMysql(connection, password, openSocket)).promise();
  // The result includes the privileges of the session's active roles.
  const [rows] = await client.query("SHOW GRANTS").finally(() => client.end());
  const privileges = (rows as unknown as string[][]).flat().flatMap((grant) => {
    const [, names = "", object] = /^GRANT (.+?) ON (\*\.\*|[`"]mysql[`"]\.\S+) /.exec(grant) ?? [];
    return (names.match(MYSQL_SERVER_PRIVILEGE) ?? []).map((name) => `${name} on ${object}`);
  });
  return [...new Set(privileges)];
}
