import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { pinAllTools } from "../test/mcp/servers.ts";
import { SP, startSealpost } from "../test/support/sealpost.ts";
import { compareWithPeer, getScriptArgv, measureRate, PEERS } from "./harness.ts";
import { connect } from "./mcp-client.ts";
import { findFreePort, startUpstream, TOKEN } from "./upstream.ts";

const CONNECTION = "tools-read-bench";

export async function run(): Promise<void> {
  const upstream = await startUpstream();
  const port = await findFreePort();
  const serverArgv = [...getScriptArgv("upstream-mcp-server.ts"), upstream.dir, String(port)];
  const server = spawn(process.execPath, serverArgv, { env: { TOKEN }, stdio: ["ignore", "pipe", "inherit"] });
  process.once("exit", () => server.kill());
  await once(server.stdout, "data");

  const url = `https://localhost:${port}/mcp`;
  const mcp = { url, ca: upstream.ca, auth: { type: "bearer", secret: "token" }, allow: ["read"] };
  const catalog = { connections: { [CONNECTION]: { purpose: "Call the benchmark's tool", mcp } } };
  const sealpost = await startSealpost({ catalog, secrets: { token: TOKEN } });
  process.once("exit", () => spawnSync(process.execPath, [SP, "stop"], { env: sealpost.env }));
  await pinAllTools(sealpost);
  await sealpost.grant(CONNECTION);
  const ours = await connect([SP, "mcp"], { env: sealpost.env });
  const peerOptions = ["--header", `Authorization:Bearer ${TOKEN}`, "--transport", "http-only", "--silent"];
  const theirs = await connect([join(PEERS, "mcp-remote/dist/proxy.js"), url, ...peerOptions], {
    env: { HOME: upstream.dir, NODE_EXTRA_CA_CERTS: upstream.caFile },
  });

  // Each call has its own `index`, because the gate joins equal calls that overlap.
  let index = 0;
  for (const bytes of [1000, 100_000]) {
    upstream.serve(bytes);
    const createArguments = (): object => ({ bytes, index: index++ });
    const callOurs = (): Promise<void> =>
      ours.call(
        "mcp_call",
        { connection: CONNECTION, tool: "read", arguments: createArguments(), max_bytes: bytes },
        bytes,
      );
    for (const concurrency of [1, 32]) {
      await compareWithPeer({
        work: `\`mcp_call\` of ${bytes / 1000} KB, ${concurrency} at once`,
        ...{ peer: "mcp-remote", unit: "calls/s", target: { atLeast: 2 } },
        ours: () => measureRate(concurrency, callOurs),
        theirs: () => measureRate(concurrency, () => theirs.call("read", createArguments(), bytes)),
      });
    }
  }
  server.kill();
  await Promise.all([ours.close(), theirs.close(), sealpost.close(), upstream.close()]);
}
