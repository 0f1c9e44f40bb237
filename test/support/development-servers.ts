// Gitea, Verdaccio and SeaweedFS on loopback, with no uplink, update check or telemetry.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chownSync, copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getNpmProgram } from "./agent-clients.ts";
import { getCondaProgram } from "./conda.ts";
import { runProgram } from "./sealpost.ts";
import { findFreePort } from "./sshd.ts";

const START_TIMEOUT_MS = 180_000;
const NOBODY = { uid: 65534, gid: 65534 };

const createPassword = () => randomBytes(20).toString("hex");

function createProcessOptions() {
  const cwd = mkdtempSync(join(tmpdir(), "sp-server-"));
  return { cwd, env: { PATH: process.env.PATH, HOME: cwd } };
}

/** Starts `program`, waits until `healthUrl` responds, and returns a function that stops it and removes its files. */
async function startServer(program, args, options, healthUrl) {
  const child = spawn(program, args, options);
  const exited = once(child, "exit");
  let log = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (log += chunk));
  const close = async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(options.cwd, { recursive: true, force: true });
  };
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await fetch(healthUrl).catch(() => undefined))?.ok) {
    if (child.exitCode !== null || Date.now() > deadline) {
      await close();
      throw new Error(`${program} did not start: ${log.slice(-3000)}`);
    }
    await sleep(200);
  }
  return close;
}

/** Gitea with the account `user`. `callApi(method, path, body)` uses its `token`, and returns the parsed response. */
export async function startGitea(user) {
  const options = createProcessOptions();
  const port = await findFreePort();
  const url = `http://127.0.0.1:${port}`;
  const config = {
    server: { HTTP_ADDR: "127.0.0.1", HTTP_PORT: port, ROOT_URL: url, DISABLE_SSH: true, OFFLINE_MODE: true },
    database: { DB_TYPE: "sqlite3" },
    security: { INSTALL_LOCK: true },
    "cron.update_checker": { ENABLED: false },
  };
  const sections = Object.entries(config).flatMap(([section, settings]) => [
    `[${section}]`,
    ...Object.entries(settings).map(([key, value]) => `${key} = ${value}`),
  ]);
  writeFileSync(join(options.cwd, "app.ini"), `${sections.join("\n")}\n`);
  // Gitea does not run as root, so it runs as nobody, which may be unable to traverse the cache directory.
  const program = join(options.cwd, "gitea");
  copyFileSync(getCondaProgram("gitea"), program);
  Object.assign(options, NOBODY, { env: { ...options.env, USER: "nobody" } });
  for (const path of [options.cwd, join(options.cwd, "app.ini")]) chownSync(path, NOBODY.uid, NOBODY.gid);
  const globalArgs = ["--work-path", options.cwd, "--config", join(options.cwd, "app.ini")];
  const close = await startServer(program, [...globalArgs, "web"], options, `${url}/api/healthz`);
  const account = ["--username", user, "--email", `${user}@example.test`, "--password", createPassword()];
  const { stdout, stderr } = await runProgram(
    program,
    [...globalArgs, "admin", "user", "create", ...account, "--must-change-password=false", "--access-token"],
    options,
  );
  const token = /\b[0-9a-f]{40}\b/.exec(stdout)?.[0];
  if (!token) await close().then(() => Promise.reject(new Error(`Gitea printed no token: ${stdout}${stderr}`)));
  const callApi = async (method, path, body) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return (await fetch(`${url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) })).json();
  };
  return { url, token, callApi, close };
}

/** Verdaccio, where anyone can read and only `user`, who holds `token`, can publish. */
export async function startVerdaccio(user) {
  const options = createProcessOptions();
  const port = await findFreePort();
  const url = `http://127.0.0.1:${port}`;
  const config = {
    storage: "storage",
    auth: { htpasswd: { file: "htpasswd" } },
    uplinks: {},
    packages: { "**": { access: "$all", publish: user } },
    web: { enable: false },
  };
  writeFileSync(join(options.cwd, "config.yaml"), JSON.stringify(config));
  const args = ["--config", join(options.cwd, "config.yaml"), "--listen", `127.0.0.1:${port}`];
  const close = await startServer(getNpmProgram("verdaccio"), args, options, `${url}/-/ping`);
  const response = await fetch(`${url}/-/user/org.couchdb.user:${user}`, {
    method: "PUT",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ name: user, password: createPassword() }),
  });
  return { url, token: (await response.json()).token, close };
}

/** SeaweedFS's S3 API at `url`, with one key pair and `bucket`. `filerUrl` serves the bucket's objects with no key. */
export async function startSeaweedfs(bucket) {
  const options = createProcessOptions();
  const credentials = { accessKey: "AKIDTESTONLY00000001", secretKey: createPassword() };
  const identities = [{ name: "test", credentials: [credentials], actions: ["Admin", "Read", "List", "Write"] }];
  writeFileSync(join(options.cwd, "s3.json"), JSON.stringify({ identities }));
  mkdirSync(join(options.cwd, "data"));
  const flags = { dir: "data", ip: "127.0.0.1", "ip.bind": "127.0.0.1", s3: true, "s3.config": "s3.json" };
  Object.assign(flags, { "master.telemetry": false, "master.volumeSizeLimitMB": 256, "volume.max": 16 });
  flags["s3.port.iceberg"] = 0;
  for (const service of ["master", "volume", "filer", "s3"]) {
    for (const flag of ["port", "port.grpc"]) flags[`${service}.${flag}`] = await findFreePort();
  }
  const args = ["server", ...Object.entries(flags).map(([flag, value]) => `-${flag}=${value}`)];
  const url = `http://127.0.0.1:${flags["s3.port"]}`;
  const close = await startServer(getCondaProgram("seaweedfs", "weed"), args, options, `${url}/status`);
  const filerUrl = `http://127.0.0.1:${flags["filer.port"]}/buckets/${bucket}`;
  await fetch(`${filerUrl}/`, { method: "POST" });
  return { url, filerUrl, ...credentials, close };
}
