import assert from "node:assert/strict";
import { type ChannelName, getConnectionName } from "../../test/faults/channel-calls.ts";
import { applyTargets, CHANNEL_TARGETS, describeTarget } from "../../test/faults/channel-targets.ts";
import { openFrontend } from "../../test/faults/frontend.ts";
import { startSealpost } from "../../test/support/sealpost.ts";

/** Starts the target of `channel`, and a daemon that has granted it. `editConnection` may modify the catalog entry. */
export async function openChannel(channel: ChannelName, editConnection = (_entry): void => {}) {
  const target = await CHANNEL_TARGETS[channel].start();
  const sealpost = await startSealpost();
  const description = describeTarget(channel, target);
  const connection = getConnectionName(channel, "allow");
  editConnection(description.connections[connection]);
  await applyTargets(sealpost, [description]);
  const frontend = openFrontend(sealpost.home.agentSocket, Object.keys(description.connections));
  await sealpost.approved(frontend.call({ kind: "describe" }));
  return {
    target,
    route: { frontend, connection, address: target.address },
    /** Asserts that `output` has no stored secret, and that the daemon is still unlocked. */
    async assertIntact(output: Buffer | string): Promise<void> {
      for (const secret of Object.values(description.secrets))
        assert.ok(!output.includes(secret), "the output has a secret");
      assert.equal((await sealpost.operator.call("overview")).locked, false);
    },
    async close(): Promise<void> {
      frontend.close();
      await sealpost.close();
      await target.close();
    },
  };
}
