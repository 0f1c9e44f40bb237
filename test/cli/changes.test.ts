import { execFileSync } from "node:child_process";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { SP, startSealpost, waitUntil } from "../support/sealpost.ts";

test("notifies a watcher of a change that occurs while its responses are queued", async () => {
  const sealpost = await startSealpost({ catalog: `${"# a long catalog\n".repeat(5000)}connections: {}\n` });
  onTestFinished(sealpost.close);
  const { operator, env } = sealpost;
  operator.onChange = vi.fn();
  await operator.call("watch");
  const responses = Array.from({ length: 50 }, () => operator.call("catalog"));
  await nextTurn();
  // This process is blocked meanwhile, so the responses queue in the daemon.
  execFileSync(process.execPath, [SP, "lock"], { env });
  await Promise.all(responses);
  await waitUntil(() => operator.onChange.mock.calls.length > 0, "the lock notification");
  expect((await operator.call("overview")).locked).toBe(true);
});
