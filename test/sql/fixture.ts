import { afterAll, beforeAll } from "vitest";
import { startSealpost } from "../support/sealpost.ts";
import { type ServerName, startDatabase } from "./servers.ts";

export const OTHER_SECRET = `tok_"a41be6090f'7c52\\d83b19é`;

/**
 * Registers hooks that start `name` and a daemon. `db-read-test` asks for writes, `db-write-test` allows them, and
 * `db-timeout-test` has a deadline of 1 s. `setup` runs as the tables' owner.
 */
export function useDatabase(name: ServerName, setup, { operations = {} } = {}) {
  const fixture = {
    database: undefined as Awaited<ReturnType<typeof startDatabase>>,
    sealpost: undefined as Awaited<ReturnType<typeof startSealpost>>,
    call: undefined,
    /** Resolves with the result, whose `rows` follow `columns`. */
    async query(sql, fields = {}) {
      const result = await fixture.call("sql_query", { connection: "db-read-test", sql, ...fields });
      const lines = result.exit_code === 0 ? result.body.split("\n").filter(Boolean) : [];
      const [columns, ...rows] = lines.map((line) => JSON.parse(line));
      return { ...result, columns, rows };
    },
    write: (sql, fields = {}) => fixture.query(sql, { connection: "db-write-test", write: true, ...fields }),
    countRows: async (source) => Number((await fixture.database.query(`SELECT count(*) FROM ${source}`))[0][0]),
  };
  beforeAll(async () => {
    fixture.database = await startDatabase(name);
    await fixture.database.queryAsOwner(setup);
    const createConnection = (settings) => ({ purpose: "Test", sql: { ...fixture.database.config, ...settings } });
    const connections = {
      "db-read-test": createConnection({ allow: ["read"], ask: ["write"] }),
      "db-write-test": createConnection({ allow: ["read", "write"] }),
      "db-timeout-test": createConnection({ allow: ["read", "write"], timeout_s: 1 }),
    };
    const secrets = { "db-password": fixture.database.password, other: OTHER_SECRET };
    fixture.sealpost = await startSealpost({ catalog: { connections, operations }, secrets });
    const names = [...Object.keys(connections), ...Object.keys(operations)];
    await fixture.sealpost.grant(names.join());
    fixture.call = (await fixture.sealpost.mcp()).call;
  });
  afterAll(async () => {
    await fixture.sealpost?.close();
    await fixture.database?.close();
  });
  return fixture;
}
