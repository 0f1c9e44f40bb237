import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:https";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { getCondaProgram } from "../support/conda.ts";
import { waitUntil } from "../support/sealpost.ts";
import { createCertificates } from "../support/tls.ts";

export const ETCD = getCondaProgram("etcd");
export const API_SERVER = getCondaProgram("kubernetes-server", "kube-apiserver");
export const ADMIN_TOKEN = "adm_5d0b7e21c94f4a86b3e7";

async function findFreePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Starts etcd and kube-apiserver on loopback. `send` makes a request as the administrator and returns its status. */
export async function startCluster() {
  const cwd = mkdtempSync(join(tmpdir(), "sp-cluster-"));
  const { ca, cert, key } = createCertificates();
  const clientIdentity = createCertificates();
  const files = {
    "client-ca.pem": clientIdentity.ca,
    "cert.pem": cert,
    "key.pem": key,
    "tokens.csv": `${ADMIN_TOKEN},admin,1,system:masters\n`,
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  const [clientPort, peerPort, port] = await Promise.all([findFreePort(), findFreePort(), findFreePort()]);
  const etcdUrl = `http://127.0.0.1:${clientPort}`;
  const url = `https://127.0.0.1:${port}`;
  const startServer = (program, flags) =>
    spawn(
      program,
      Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      { cwd, env: {}, stdio: "ignore" },
    );
  const servers = [
    startServer(ETCD, {
      "listen-client-urls": etcdUrl,
      "advertise-client-urls": etcdUrl,
      "listen-peer-urls": `http://127.0.0.1:${peerPort}`,
      "unsafe-no-fsync": true,
    }),
    startServer(API_SERVER, {
      "etcd-servers": etcdUrl,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "secure-port": port,
      "tls-cert-file": "cert.pem",
      "tls-private-key-file": "key.pem",
      "client-ca-file": "client-ca.pem",
      "kubelet-preferred-address-types": "InternalIP",
      "token-auth-file": "tokens.csv",
      "service-account-issuer": url,
      "service-account-key-file": "cert.pem",
      "service-account-signing-key-file": "key.pem",
      "disable-admission-plugins": "ServiceAccount",
    }),
  ];
  const send = (method, path, body) =>
    new Promise((resolve) => {
      const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" };
      request(url + path, { method, ca, headers }, (response) => resolve(response.resume().statusCode))
        .on("error", () => resolve(0))
        .end(body && JSON.stringify(body));
    });
  const close = async () => {
    await Promise.all(servers.map((server) => server.kill("SIGKILL") && once(server, "exit")));
    rmSync(cwd, { recursive: true });
  };
  const isReady = async () => (await send("GET", "/readyz")) === 200;
  try {
    // On a loaded machine, the API server needs more than one timeout of `waitUntil`.
    await waitUntil(isReady).catch(() => waitUntil(isReady, "kube-apiserver"));
  } catch (error) {
    await close();
    throw error;
  }
  return { url, port, ca, clientIdentity, send, close };
}
