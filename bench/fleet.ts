import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { FLEET_LIMITS } from "../src/gate/fleet-execution.ts";
import { SP, startSealpost } from "../test/support/sealpost.ts";
import { startSshd } from "../test/support/sshd.ts";
import { compareWithPeer, measureDuration, runProgram } from "./harness.ts";

const HOST_COUNT = Number(process.env.HOST_COUNT ?? 200);

/** Every host is a name for one loopback sshd, and has a login of its own on both sides. */
export async function run(): Promise<void> {
  if (process.getuid() !== 0) return console.log("| fleet | skipped: sshd needs root | | | | |");
  const sshd = await startSshd({ config: [`MaxStartups ${FLEET_LIMITS.maxConcurrency}`] });
  const { host, port, user, hostKey } = sshd;
  const names = Array.from({ length: HOST_COUNT }, (_, index) => `m${index}`);
  const hosts = Object.fromEntries(names.map((name) => [name, {}]));
  const ssh = { host, port, user, hostKey, key: "key", allow: ["uname"], hosts };
  const catalog = { connections: { fleet: { purpose: "Inspect", ssh } } };
  const sealpost = await startSealpost({ secrets: { key: sshd.privateKey }, catalog });

  const [knownHosts, inventory] = [join(sshd.dir, "known_hosts"), join(sshd.dir, "inventory")];
  writeFileSync(knownHosts, `[${host}]:${port} ${hostKey}\n`);
  writeFileSync(inventory, names.map((name) => `${name} ansible_host=${host} ansible_port=${port}\n`).join(""));
  // Without ControlMaster, which would let all names share one login. Both sides use the same key exchange.
  const sshArgs = `-F none -oUserKnownHostsFile=${knownHosts} -oKexAlgorithms=curve25519-sha256 -oIdentitiesOnly=yes`;
  const env = { ...sealpost.env, ANSIBLE_SSH_ARGS: sshArgs, ANSIBLE_SSH_USETTY: "false" };
  const login = ["-i", inventory, "-u", user, "--private-key", sshd.keyFile];
  const ansibleArgs = ["all", ...login, "--forks", `${FLEET_LIMITS.concurrency}`, "-m", "raw", "-a", "uname"];
  try {
    await compareWithPeer({
      work: `one command on ${HOST_COUNT} hosts, cold`,
      peer: `\`ansible -m raw\`, ${FLEET_LIMITS.concurrency} forks`,
      unit: "hosts/s",
      target: { atLeast: 3 },
      ours: async () => {
        // A lock closes the pooled logins.
        await sealpost.sp(["lock"]);
        await sealpost.unlock();
        await sealpost.grant("fleet");
        return measureHostRate(() => runProgram(process.execPath, [SP, "ssh", "fleet/*", "--", "uname"], { env }));
      },
      theirs: () => measureHostRate(() => runProgram("ansible", ansibleArgs, { env, stdio: "ignore" })),
    });
  } finally {
    await sealpost.close();
    await sshd.close();
  }
}

async function measureHostRate(job: () => Promise<void>): Promise<number> {
  return (HOST_COUNT * 1000) / (await measureDuration(job));
}
