import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startDatabase } from "../test/sql/servers.ts";
import { SP, startSealpost } from "../test/support/sealpost.ts";
import { compareWithPeer, getMemoryUsage, measureAlone, measureRate, PEERS } from "./harness.ts";
import { connect } from "./mcp-client.ts";

const connection = "orders-read-bench";

export async function run(): Promise<void> {
  const database = await startDatabase("postgres-18");
  await database.queryAsOwner(`CREATE TABLE orders AS
    SELECT id, 'customer ' || id AS customer, (id * 1.25)::numeric(12, 2) AS total, now() AS created_at
    FROM generate_series(1, 1000) AS id; ALTER TABLE orders ADD PRIMARY KEY (id); ANALYZE orders`);
  const sealpost = await startSealpost({
    secrets: { "db-password": database.password },
    catalog: { connections: { [connection]: { purpose: "Read", sql: { ...database.config, allow: ["read"] } } } },
  });
  await sealpost.grant(connection);
  const ours = await connect([SP, "mcp"], { env: sealpost.env });
  const theirs = await startDbhub(database, sealpost.dir);
  try {
    // This comes first, because a process reports only the peak of its whole lifetime.
    const work = "`sp sql` of a million rows, peak memory of the largest process";
    await measureAlone({ work, unit: "MB", target: { atMost: 200 }, rounds: 1, ours: () => measureExport(sealpost) });
    const queries = [
      ["one row", "SELECT * FROM orders WHERE id = 500", 40],
      ["1,000 rows", "SELECT * FROM orders", 40_000],
    ] as const;
    for (const [size, sql, bytes] of queries) {
      for (const concurrency of [1, 32]) {
        await compareWithPeer({
          work: `\`sql_query\` of ${size}, ${concurrency} at once`,
          ...{ peer: "DBHub", unit: "calls/s", target: { atLeast: 2 } },
          ours: () =>
            measureRate(concurrency, () => ours.call("sql_query", { connection, sql, max_bytes: 1e6 }, bytes)),
          theirs: () => measureRate(concurrency, () => theirs.call("execute_sql", { sql }, bytes)),
        });
      }
    }
  } finally {
    await Promise.all([ours.close(), theirs.close(), sealpost.close()]);
    await database.close();
  }
}

function startDbhub({ user, password, host, port, database, ca }, directory: string) {
  const [configFile, caFile] = ["dbhub.toml", "ca.pem"].map((name) => join(directory, name));
  const dsn = `postgres://${user}:${password}@${host}:${port}/${database}?sslmode=verify-full&sslrootcert=${caFile}`;
  const tool = '[[tools]]\nname = "execute_sql"\nsource = "default"\nreadonly = true\n';
  writeFileSync(caFile, ca);
  writeFileSync(configFile, `[[sources]]\nid = "default"\ndsn = "${dsn}"\n${tool}`);
  const argv = [join(PEERS, "@bytebase/dbhub/dist/index.js"), "--transport", "stdio", "--config", configFile];
  return connect(argv, { env: { HOME: directory }, cwd: directory });
}

async function measureExport(sealpost): Promise<number> {
  const sql = "SELECT a.*, b.id FROM orders a, orders b";
  const argv = [SP, "sql", connection, "--format", "csv", "--", sql];
  const child = spawn(process.execPath, argv, { env: sealpost.env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  let [lineCount, clientPeak] = [0, 0];
  for await (const chunk of child.stdout) {
    lineCount += chunk.toString().split("\n").length - 1;
    if (child.exitCode === null) clientPeak = Math.max(clientPeak, getMemoryUsage(child.pid, "VmHWM") || 0);
  }
  await exited;
  if (lineCount !== 1_000_001) throw new Error(`sp sql printed ${lineCount} lines`);
  const { pid } = JSON.parse((await sealpost.sp(["status", "--json"])).stdout);
  return Math.max(clientPeak, getMemoryUsage(pid, "VmHWM"));
}
