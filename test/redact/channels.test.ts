import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { AgentClient } from "../../src/client/agent.ts";
import { IDLE_TIMEOUT_MS } from "../../src/gate/idle-timer.ts";
import { canHost, createTempDirectory as createDirectory, createHost } from "../host/fixture.ts";
import { hasPrograms } from "../support/requirements.ts";
import { startSealpost, waitUntil } from "../support/sealpost.ts";
import { startSshd } from "../support/sshd.ts";
import { startService } from "../support/tls.ts";

vi.setConfig({ testTimeout: 120_000, hookTimeout: 120_000 });

const GUESSED = "Vx81kQm3Zr7Lp0Tn5Ws9Yb2Hd6Jf4Gc";
const HOST_OUTPUT_BYTES = 256 * 1024;
const canSsh = hasPrograms("root", "sshd");
const outputPath = join(createDirectory(), "output");
const vaults = [];
let service: Awaited<ReturnType<typeof startService>>;
let sshd: Awaited<ReturnType<typeof startSshd>>;
let respond: (response) => void;

/** Starts a daemon that stores `secrets`, with a granted connection on each available channel. */
async function startVault(secrets) {
  const sealpost = await startSealpost({ secrets: { ...secrets, ...(sshd && { key: sshd.privateKey }) } });
  const auth = { type: "basic", username: "app", secret: "password" };
  const connections = { web: { purpose: "Echo", http: { url: service.url, ca: service.ca, auth, allow: ["GET /*"] } } };
  const operations = {};
  if (sshd) {
    const { host, port, user, hostKey } = sshd;
    connections.shell = { purpose: "Echo", ssh: { host, port, user, hostKey, key: "key", allow: ["**"] } };
  }
  const host =
    canHost && (await createHost({ invitation: (await sealpost.asOperator(["host", "invite"])).stdout.trim() }));
  if (host) {
    host.allow({ print: { run: ["/bin/cat", outputPath] } });
    const route = { name: "edge-07", reportKey: host.reportKey, mailbox: host.mailbox.path };
    connections.edge = { purpose: "Echo", host: route };
    operations.print = { summary: "Print", connection: "edge", order: "print", approval: "session" };
  }
  await sealpost.apply({ connections, operations });
  const names = ["web", ...(sshd ? ["shell"] : []), ...Object.keys(operations)];
  const client = new AgentClient(sealpost.home.agentSocket, { frontend: "mcp", names });
  const vault = { sealpost, host, client };
  vaults.push(vault);
  await sealpost.approved(traceCall(vault, { kind: "describe" }));
}

/** Resolves to the frames and the result of `call`. `onFrame` may return false to apply backpressure. */
function traceCall({ client }, call, { onFrame = () => true, onHead = () => {}, maxBytes } = {}) {
  const { promise, resolve } = Promise.withResolvers();
  const frames = [];
  const exchange = client.call({ call, maxBytes }, undefined, {
    head: onHead,
    write(_stream, chunk) {
      frames.push(chunk.toString());
      return onFrame(exchange, frames) !== false;
    },
    end: ({ request_id: _id, headers: _headers, ...result }) => resolve({ frames, result }),
  });
  return promise;
}

beforeAll(async () => {
  service = await startService((_request, response) => respond(response));
  if (canSsh) sshd = await startSshd();
  await startVault({ password: "first-password-51c7", guessed: GUESSED });
  await startVault({ password: "second-password-of-another-length-90ab" });
});

afterAll(async () => {
  for (const { client, sealpost } of vaults) {
    client.close();
    await sealpost.close();
  }
  service.close();
  await sshd?.close();
});

const GET = { kind: "http", connection: "web", method: "GET", path: "/echo" };
const abortAtFrame = (frameCount) => (exchange, frames) => frames.length === frameCount && exchange.abort();

function traceHttp(vault, text, ending) {
  let finishResponse: () => void;
  respond = (response) => {
    finishResponse = () => response.end();
    if (ending === "complete") response.end(text);
    else response.write(text, () => ending === "cut" && response.socket.end());
  };
  return traceCall(vault, GET, { onFrame: (_exchange, frames) => frames.length === 2 && finishResponse() });
}

function traceSsh(vault, text, ending) {
  writeFileSync(outputPath, text);
  const command = ending === "complete" ? `cat ${outputPath}` : `sh -c 'cat ${outputPath}; exec sleep 5'`;
  const onFrame = { cut: abortAtFrame(1), stalled: abortAtFrame(2) }[ending];
  return traceCall(vault, { kind: "ssh", connection: "shell", command }, { onFrame });
}

/** A host reports its whole output at once, so it cannot stall. Its output limit cuts it directly after `text`. */
async function traceHost(vault, text, ending) {
  writeFileSync(outputPath, ending === "cut" ? `${text.padStart(HOST_OUTPUT_BYTES, "~")}~` : text);
  const previousTip = vault.host.mailbox.tip();
  const trace = traceCall(vault, { kind: "operation", operation: "print", params: {} }, { onFrame: () => true });
  await waitUntil(() => vault.host.mailbox.tip() !== previousTip, "an order");
  await vault.host.poll();
  return trace;
}

const guessArbitrary = fc
  .tuple(fc.integer({ min: 1, max: GUESSED.length - 4 }), fc.constantFrom("utf8", "hex", "base64"))
  .map(([length, encoding]) => `note: ${Buffer.from(GUESSED.slice(0, length)).toString(encoding)}`);

for (const [channel, isAvailable, trace, endings, numRuns] of [
  ["HTTP", true, traceHttp, ["complete", "cut", "stalled"], 4],
  ["SSH", canSsh, traceSsh, ["complete", "cut", "stalled"], 3],
  ["host", canHost, traceHost, ["complete", "cut"], 2],
]) {
  test.runIf(isAvailable).each(endings)(`a %s ${channel} stream is the same for two vaults`, async (ending) => {
    const property = fc.asyncProperty(guessArbitrary, async (guess) => {
      const traces = [];
      for (const vault of vaults) {
        const startTime = performance.now();
        traces.push(await trace(vault, `start\n${guess}`, ending));
        // On a loaded machine the idle timeout can precede the cut.
        fc.pre(ending !== "cut" || channel === "host" || performance.now() - startTime < IDLE_TIMEOUT_MS);
      }
      expect(traces[0]).toEqual(traces[1]);
      const { frames, result } = traces[0];
      expect(frames.join("").endsWith(guess)).toBe(ending !== "cut");
      if (ending === "cut")
        expect(result).toMatchObject({ truncated: true, message: expect.stringContaining("were dropped") });
    });
    await fc.assert(property, { seed: 13, numRuns, examples: [[`note: ${GUESSED.slice(0, 5)}`]], endOnFailure: true });
  });
}

test("max_bytes cuts a correct guess like a wrong one", async () => {
  respond = (response) => response.write(`note: ${GUESSED.slice(0, 5)}`);
  const traces = await Promise.all(vaults.map((vault) => traceCall(vault, GET, { maxBytes: 8 })));
  expect(traces[0]).toEqual(traces[1]);
  expect(traces[0]).toMatchObject({ frames: ["note: Vx"], result: { outcome: "done", truncated: true } });
});

test("masks a mixed-case secret in a header name of an inline result", async () => {
  respond = (response) => response.setHeader(`x-${GUESSED}`, "1").end();
  let names = [];
  await traceCall(vaults[0], GET, { onHead: ({ headers }) => (names = Object.keys(headers)) });
  expect(names).toContain("x-*redacted*".padEnd(2 + GUESSED.length, "*"));
});

test("a caller that stops reading does not obtain the start of a secret", async () => {
  const repeatCount = 200_000;
  respond = (response) => response.end(GUESSED.repeat(repeatCount));
  let isPaused = true;
  const onFrame = (exchange, frames) => {
    if (frames.length === 1) {
      void sleep(4 * IDLE_TIMEOUT_MS).then(() => {
        isPaused = false;
        exchange.resume();
      });
    }
    return !isPaused;
  };
  const body = (await traceCall(vaults[0], GET, { onFrame })).frames.join("");
  expect([body.length, body.indexOf("V")]).toEqual([GUESSED.length * repeatCount, -1]);
});

test("a replaced value stays masked after 512 Basic-auth calls and a vault change", async () => {
  const [vault] = vaults;
  await vault.sealpost.setSecrets({ temporary: "replaced-value-7d20c4" });
  await vault.sealpost.setSecrets({ temporary: "current-value-e19b35" });
  await vault.sealpost.operator.call("removeSecret", { name: "temporary" });
  respond = (response) => response.end("replaced-value-7d20c4");
  for (let batch = 0; batch < 33; batch++) await Promise.all(Array.from({ length: 16 }, () => traceCall(vault, GET)));
  await vault.sealpost.setSecrets({ unrelated: "unrelated-value-44f0" });
  expect((await traceCall(vault, GET)).frames).toEqual(["[redacted]***********"]);
});
