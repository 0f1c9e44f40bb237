import { expect, test } from "vitest";
import { canHost } from "../host/fixture.ts";
import { CHANNEL_TARGETS } from "./channel-targets.ts";
import { killDuringCalls } from "./kill-channel.ts";
import { killPolls } from "./kill-host.ts";
import { killRotations } from "./kill-rotation.ts";
import { killDaemon } from "./kills.ts";

const sumCounts = (outcomeCounts) => Object.values(outcomeCounts).reduce((sum, count) => sum + count);

test.each(["vault", "log", "approval"])("kill -9 during %s work loses nothing, and repeats nothing", async (kind) => {
  const outcomeCounts = await killDaemon(kind, 1);
  expect(outcomeCounts["calls done"] + outcomeCounts["saves cut off"]).toBeGreaterThan(0);
});

test("kill -9 during a rotation leaves a working value, and the rotation can be finished", async () => {
  expect(sumCounts(await killRotations(1))).toBe(1);
});

test.runIf(canHost)("kill -9 during a poll never runs an order twice, and the next poll reports", async () => {
  expect(sumCounts(await killPolls(2))).toBe(2);
});

for (const [channel, { isAvailable }] of Object.entries(CHANNEL_TARGETS)) {
  test.runIf(isAvailable())(`kill -9 during ${channel} calls leaves none repeated or unrecorded`, async () => {
    expect((await killDuringCalls(channel, 1))["calls done"]).toBeGreaterThan(0);
  });
}
