// Real database servers on loopback, with TLS and a role that owns its database.
import { execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import mysql from "mysql2/promise";
import pg from "pg";
import { getCondaProgram } from "../support/conda.ts";
import { hasPrograms } from "../support/requirements.ts";
import { findFreePort } from "../support/sshd.ts";
import { createCertificates } from "../support/tls.ts";

const PROGRAMS = {
  "postgres-15": "/usr/lib/postgresql/15/bin/postgres",
  "postgres-18": getCondaProgram("postgresql", "postgres"),
  mariadb: "/usr/sbin/mariadbd",
  mysql: getCondaProgram("mysql-server", "mysqld"),
};
export type ServerName = keyof typeof PROGRAMS;

const NOBODY = 65534;
const isRoot = process.getuid() === 0;
const env = { PATH: "/usr/sbin:/usr/bin:/bin", LANG: "C.UTF-8" };

export function hasServer(name: ServerName) {
  return hasPrograms(PROGRAMS[name]);
}

/** Returns the path of a program that is installed with a PostgreSQL server, such as `psql` or `pgbench`. */
export function getServerProgram(name: ServerName, program) {
  return join(dirname(PROGRAMS[name]), program);
}

/** Under root, runs `argv` as nobody. That user cannot enter root's home, so a prefix there is mounted on its own. */
function dropPrivileges(argv): [string, string[]] {
  if (!isRoot) return [argv[0], argv.slice(1)];
  const setpriv = [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", "--pdeathsig=KILL", ...argv];
  if (!argv[0].startsWith(`${homedir()}/`)) return ["setpriv", setpriv];
  const prefix = dirname(dirname(argv[0]));
  const script = 'exec 3<"$1"; mount -t tmpfs tmpfs "$0"; mkdir -p "$1"; mount -c --bind /proc/self/fd/3 "$1"; shift';
  return ["unshare", ["--mount", "sh", "-ec", `${script}; exec setpriv "$@"`, homedir(), prefix, ...setpriv]];
}

function createServerDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "sp-sql-"));
  if (isRoot) chownSync(directory, NOBODY, NOBODY);
  return directory;
}

function listInitCommand(name: ServerName, data) {
  if (name === "mysql")
    return [PROGRAMS.mysql, "--no-defaults", "--initialize-insecure", `--datadir=${data}`, ...INNODB];
  if (name === "mariadb") {
    const options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--innodb-log-file-size=8M"];
    return ["mariadb-install-db", "--no-defaults", `--datadir=${data}`, ...options];
  }
  return [getServerProgram(name, "initdb"), "-D", data, "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"];
}
const INNODB = ["--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF"];

/** Initializing takes seconds, so an empty data directory is cached for each build of a server. It holds no key. */
async function copyDataDirectory(name: ServerName, destination) {
  const template = join(tmpdir(), `sp-sql-template-${process.getuid()}-${name}-${statSync(PROGRAMS[name]).size}`);
  if (!existsSync(template)) {
    const directory = createServerDirectory();
    await promisify(execFile)(...dropPrivileges(listInitCommand(name, join(directory, "data"))), { env, cwd: "/" });
    // A concurrent test may have finished first.
    if (!existsSync(template)) renameSync(join(directory, "data"), template);
    rmSync(directory, { recursive: true });
  }
  await promisify(execFile)("cp", ["-a", template, destination]);
}

function listServerArguments(name: ServerName, directory, port) {
  const [data, cert, key] = ["data", "cert.pem", "key.pem"].map((file) => join(directory, file));
  if (name.startsWith("postgres")) {
    const settings = { ssl: "on", ssl_cert_file: cert, ssl_key_file: key, hba_file: join(directory, "hba.conf") };
    const options = Object.entries({ ...settings, shared_buffers: "16MB", autovacuum: "off", timezone: "UTC" });
    const listen = ["-h", "127.0.0.1", "-p", `${port}`, "-k", directory];
    return ["-D", data, "-F", ...listen, ...options.map(([setting, value]) => `--${setting}=${value}`)];
  }
  return [
    ...["--no-defaults", `--datadir=${data}`, `--socket=${join(directory, "socket")}`, `--tmpdir=${directory}`],
    ...["--bind-address=127.0.0.1", `--port=${port}`, `--ssl-cert=${cert}`, `--ssl-key=${key}`, "--local-infile=1"],
    ...["--performance-schema=OFF", "--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=0"],
    ...(name === "mysql"
      ? ["--mysqlx=OFF", "--skip-log-bin", ...INNODB]
      : ["--innodb-log-file-size=8M", "--character-set-server=utf8mb4"]),
  ];
}

/**
 * Starts a server whose role `user` owns `database`. `query` runs SQL in that database as the superuser and `queryAsOwner`
 * as `user`; both return the last statement's rows as arrays. `config` is the `sql` mapping of a catalog entry, without
 * rules, whose secret is named `db-password`. The certificate is valid for `certificateNames`.
 */
export async function startDatabase(name: ServerName, { certificateNames = undefined } = {}) {
  const engine = name.startsWith("postgres") ? "postgres" : "mysql";
  const directory = createServerDirectory();
  const { ca, cert, key } = createCertificates(certificateNames);
  const hba = "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
  for (const [file, text] of Object.entries({ "cert.pem": cert, "key.pem": key, "hba.conf": hba })) {
    writeFileSync(join(directory, file), text, { mode: 0o600 });
    if (isRoot) chownSync(join(directory, file), NOBODY, NOBODY);
  }
  await copyDataDirectory(name, join(directory, "data"));
  const port = await findFreePort();
  const argv = [PROGRAMS[name], ...listServerArguments(name, directory, port)];
  const server = spawn(...dropPrivileges(argv), { env, cwd: "/", stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(server, "exit");
  let log = "";
  await new Promise((resolve, reject) => {
    server.stderr.on("data", (chunk) => {
      log = `${log}${chunk}`.slice(-100_000);
      if (/ready (to accept|for) connections/.test(log)) resolve(undefined);
    });
    void exited.then(() => reject(new Error(`${name} did not start:\n${log}`)));
  });

  const [host, database, user] = ["127.0.0.1", "shop", "shop_owner"];
  const password = `pw-${randomBytes(12).toString("hex")}`;
  async function runSql(sql, login) {
    if (engine === "postgres") {
      const client = await new pg.Client({ host: directory, port, user: "postgres", ssl: false, ...login }).connect();
      const results = await client.query({ text: sql, rowMode: "array" }).finally(() => client.end());
      return [results].flat().at(-1).rows;
    }
    const options = { socketPath: join(directory, "socket"), user: "root", multipleStatements: true, ...login };
    const client = await mysql.createConnection({ ...options, rowsAsArray: true });
    const [rows, fields] = await client.query(sql).finally(() => client.end());
    return fields?.some((field) => !field || Array.isArray(field)) ? rows.at(-1) : rows;
  }
  if (engine === "postgres") {
    await runSql(`CREATE ROLE ${user} LOGIN PASSWORD '${password}'`, {});
    await runSql(`CREATE DATABASE ${database} OWNER ${user}`, {});
  } else {
    const account = `CREATE USER ${user} IDENTIFIED BY '${password}'; GRANT ALL ON ${database}.* TO ${user}`;
    await runSql(`CREATE DATABASE ${database}; ${account}`, {});
  }

  return {
    ...{ name, engine, host, port, database, user, password, ca, directory },
    config: { engine, host, port, database, user, password: "db-password", ca },
    query: (sql) => runSql(sql, { database }),
    queryAsOwner: (sql) => runSql(sql, { database, user, password }),
    getLog: () => log,
    async close() {
      server.kill(engine === "postgres" ? "SIGQUIT" : "SIGKILL");
      await exited;
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
