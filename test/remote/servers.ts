import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { getCondaProgram } from "../support/conda.ts";
import { waitUntil } from "../support/sealpost.ts";
import { createCertificates } from "../support/tls.ts";

export const CADDY = getCondaProgram("caddy");
export const NTFY = getCondaProgram("ntfy");

/** Starts `program` with `directory` as its HOME, and waits until it listens on `port`. Returns a stop function. */
async function startServer(program, args, directory, port) {
  const child = spawn(program, args, { cwd: directory, env: { HOME: directory }, stdio: "ignore" });
  const closed = once(child, "close");
  const isListening = () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").then(
      () => socket.destroy(),
      () => false,
    );
  };
  await waitUntil(isListening, program);
  return () => child.kill("SIGKILL") && closed;
}

export function startNtfy(directory, port) {
  writeFileSync(join(directory, "ntfy.yml"), `listen-http: "127.0.0.1:${port}"\n`);
  return startServer(NTFY, ["serve", "--config", "ntfy.yml"], directory, port);
}

/** `sites` maps each origin under service.test to its Caddyfile directive. The admin API and ACME are off. */
export function startCaddy(directory, sites) {
  const { cert, key } = createCertificates();
  writeFileSync(join(directory, "site.pem"), cert);
  writeFileSync(join(directory, "site.key"), key);
  const options = "admin off\nauto_https off\nocsp_stapling off\ndefault_bind 127.0.0.1\nservers {\nprotocols h1 h2\n}";
  const blocks = Object.entries(sites).map(
    ([origin, directive]) => `${origin} {\ntls site.pem site.key\n${directive}\n}`,
  );
  writeFileSync(join(directory, "Caddyfile"), [`{\n${options}\n}`, ...blocks, ""].join("\n"));
  return startServer(CADDY, ["run", "--config", "Caddyfile"], directory, Number(new URL(Object.keys(sites)[0]).port));
}
