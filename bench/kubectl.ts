import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ADMIN_TOKEN, startCluster } from "../test/kubernetes/cluster.ts";
import { getCondaProgram } from "../test/support/conda.ts";
import { SP, startSealpost } from "../test/support/sealpost.ts";
import { compareWithPeer, measureDuration, runProgram } from "./harness.ts";
import { startRelay } from "./relay.ts";

const COMMAND_COUNT = 10;
const SCRIPT = `for index in $(seq ${COMMAND_COUNT}); do "$0" get configmaps -n default || exit; done`;
const SHELL_ARGS = ["-c", SCRIPT, getCondaProgram("kubernetes-client", "kubectl")];

export async function run(): Promise<void> {
  const cluster = await startCluster();
  const relay = await startRelay(cluster.port, 40);
  const url = `https://127.0.0.1:${relay.port}`;
  const auth = { type: "bearer", secret: "token" };
  const http = { url, ca: cluster.ca, auth, api: "kubernetes", allow: ["get,list * in default"] };
  const catalog = { connections: { cluster: { purpose: "Read", http } } };
  const sealpost = await startSealpost({ catalog, secrets: { token: ADMIN_TOKEN } });
  try {
    await sealpost.grant("cluster");
    for (let index = 0; index < 20; index++) {
      await cluster.send("POST", "/api/v1/namespaces/default/configmaps", { metadata: { name: `map-${index}` } });
    }
    const directEnv = { ...sealpost.env, KUBECONFIG: writeKubeconfig(sealpost.dir, url, cluster.ca) };
    const runArgs = [SP, "run", "--with", "cluster", "--", "sh", ...SHELL_ARGS];
    const measureCommandRate = async (program: string, args: string[], env: object): Promise<number> =>
      (COMMAND_COUNT * 1000) / (await measureDuration(() => runProgram(program, args, { env })));
    await compareWithPeer({
      work: "ten `kubectl get` commands in one `sp run`, with a 40 ms round trip",
      ...{ peer: "kubectl, direct", unit: "commands/s", target: { atLeast: 1.2 } },
      ours: () => measureCommandRate(process.execPath, runArgs, sealpost.env),
      theirs: () => measureCommandRate("sh", SHELL_ARGS, directEnv),
    });
  } finally {
    await sealpost.close();
    relay.close();
    await cluster.close();
  }
}

function writeKubeconfig(directory: string, server: string, ca: string): string {
  const path = join(directory, "kubeconfig");
  const kubeconfig = {
    clusters: [{ name: "bench", cluster: { server, "certificate-authority-data": btoa(ca) } }],
    users: [{ name: "bench", user: { token: ADMIN_TOKEN } }],
    contexts: [{ name: "bench", context: { cluster: "bench", user: "bench" } }],
    "current-context": "bench",
  };
  writeFileSync(path, JSON.stringify(kubeconfig));
  return path;
}
