import { SshPool } from "../../src/channels/ssh/pool.ts";
import { Secret } from "../../src/crypto/secret.ts";

/** A pool over the given connections: each is an sshd, with any fields replaced. */
export function createPool(targets) {
  const pool = new SshPool();
  const secrets = new Map();
  const connections = new Map();
  const define = (name, { host, port, user, hostKey, via, privateKey }) => {
    const fields = { name, channel: "ssh", host, port, user, hostKey, via, key: name };
    connections.set(name, { ...fields, digest: JSON.stringify(fields) });
    if (secrets.get(name)?.reveal() !== privateKey) secrets.set(name, new Secret(privateKey));
  };
  for (const [name, target] of Object.entries(targets)) define(name, target);

  const start = (command, { on = Object.keys(targets)[0], timeoutS = 30, input, write } = {}) => {
    const output = { out: "", err: "" };
    const collect = (stream, chunk) => {
      output[stream] += chunk;
      return true;
    };
    const controller = new AbortController();
    let resumeHandler = () => {};
    const done = pool.runCommand(
      on,
      { command, timeoutS, input },
      {
        catalog: { connections },
        secrets: { getSecret: (name) => secrets.get(name) },
        signal: controller.signal,
        output: { write: write ?? collect, setResumeHandler: (handler) => (resumeHandler = handler) },
      },
    );
    const execution = { done, resume: () => resumeHandler(), abort: () => controller.abort() };
    const result = execution.done.catch((error) => error.toJSON()).then((ending) => ({ ...ending, ...output }));
    return { ...execution, output, result };
  };
  return { pool, define, start, run: (command, options) => start(command, options).result };
}
