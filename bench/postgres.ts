import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { getServerProgram, startDatabase } from "../test/sql/servers.ts";
import { runProgram, SP, startSealpost } from "../test/support/sealpost.ts";
import { findFreePort } from "../test/support/sshd.ts";
import { compareWithPeer, getMemoryUsage, measureAlone } from "./harness.ts";

const CONNECTION = "accounts-read-bench";
const PGBENCH = getServerProgram("postgres-18", "pgbench");
const SELECT_OPTIONS = ["-S", "-n", "-c", "8", "-T", "3"];

export async function run(): Promise<void> {
  const database = await startDatabase("postgres-18");
  const sealpost = await startSealpost({
    secrets: { "db-password": database.password },
    catalog: { connections: { [CONNECTION]: { purpose: "Read", sql: { ...database.config, allow: ["read"] } } } },
  });
  const bouncer = await startPgbouncer(database, sealpost.dir);
  const runPgbench = (port: number, options: string[]) =>
    runProgram(PGBENCH, [...options, "-h", database.host, "-p", `${port}`, "-U", database.user, database.database], {
      env: { HOME: sealpost.userHome, PGPASSWORD: database.password },
    });
  try {
    await sealpost.grant(CONNECTION);
    await runPgbench(database.port, ["-i"]);
    // This comes first, because a process reports only the peak of its whole lifetime.
    const work = "psql of a million rows, peak memory of the largest Sealpost process";
    await measureAlone({ work, unit: "MB", target: { atMost: 200 }, rounds: 1, ours: () => measureExport(sealpost) });
    await compareWithPeer({
      work: "`pgbench -S` through `sp run`, 8 clients",
      ...{ peer: "pgbouncer", unit: "transactions/s", target: { atLeast: 0.5 } },
      ours: async () => parseRate(await sealpost.sp(["run", "--with", CONNECTION, "--", PGBENCH, ...SELECT_OPTIONS])),
      theirs: async () => parseRate(await runPgbench(bouncer.port, SELECT_OPTIONS)),
    });
  } finally {
    bouncer.child.kill("SIGKILL");
    await sealpost.close();
    await database.close();
  }
}

function parseRate({ code, stdout, stderr }): number {
  if (code !== 0) throw new Error(`pgbench failed: ${stderr}`);
  return Number(/^tps = ([\d.]+)/m.exec(stdout)[1]);
}

/** Like the daemon, it uses TLS to the server and none to its clients. */
async function startPgbouncer({ host, port: serverPort, database, user, password }, directory: string) {
  const port = await findFreePort();
  const [configFile, authFile] = ["pgbouncer.ini", "users.txt"].map((name) => join(directory, name));
  const settings = {
    ...{ listen_addr: host, listen_port: port, unix_socket_dir: "", server_tls_sslmode: "require" },
    ...{ auth_type: "scram-sha-256", auth_file: authFile, ...(process.getuid() === 0 && { user: "nobody" }) },
  };
  const lines = Object.entries(settings).map(([name, value]) => `${name} = ${value}\n`);
  writeFileSync(authFile, `"${user}" "${password}"\n`);
  writeFileSync(
    configFile,
    `[databases]\n${database} = host=${host} port=${serverPort}\n[pgbouncer]\n${lines.join("")}`,
  );
  const child = spawn("/usr/sbin/pgbouncer", [configFile], { env: {}, stdio: ["ignore", "ignore", "pipe"] });
  await new Promise((resolve, reject) => {
    child.stderr.on("data", (chunk) => `${chunk}`.includes("process up") && resolve(undefined));
    child.once("error", reject).once("exit", () => reject(new Error("pgbouncer did not start")));
  });
  return { port, child };
}

async function measureExport(sealpost): Promise<number> {
  const sql = "SELECT a.* FROM pgbench_accounts a, generate_series(1, 10)";
  const argv = [SP, "run", "--with", CONNECTION, "--", getServerProgram("postgres-18", "psql"), "-XAtc", sql];
  const child = spawn(process.execPath, argv, { env: sealpost.env, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  let [lineCount, frontendPeak] = [0, 0];
  for await (const chunk of child.stdout) {
    frontendPeak ||= getMemoryUsage(child.pid, "VmHWM");
    lineCount += chunk.toString().split("\n").length - 1;
  }
  await exited;
  if (lineCount !== 1_000_000) throw new Error(`psql printed ${lineCount} lines`);
  const { pid } = JSON.parse((await sealpost.sp(["status", "--json"])).stdout);
  return Math.max(frontendPeak, getMemoryUsage(pid, "VmHWM"));
}
