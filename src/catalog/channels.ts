// Lookups in the list of channels that the catalog receives.
import type { CallKind, Channel } from "../channel-api/channel.ts";
import type { Operation } from "../channel-api/types.ts";
import type { ChannelCall } from "../protocol/call.ts";

/** Returns the channel of a connection or an action. */
export function getChannel(channels: readonly Channel[], { channel: name }: { channel: string }): Channel {
  const channel = channels.find((candidate) => candidate.name === name);
  if (!channel) throw new Error(`Channel ${name} is not registered.`);
  return channel;
}

/** Returns the channel whose operation key `operation` uses. */
export function getOperationChannel(channels: readonly Channel[], operation: Operation): Channel {
  const channel = channels.find(({ operationKind }) => operationKind.key in operation.does);
  if (!channel) throw new Error(`The channel of operation ${operation.name} is not registered.`);
  return channel;
}

/** Returns the definition of `call.kind` and the channel that owns it. */
export function getCallKind(channels: readonly Channel[], call: ChannelCall): { channel: Channel; callKind: CallKind } {
  for (const channel of channels) {
    const callKind = channel.callKinds.find(({ schema }) => schema.shape.kind.values.has(call.kind));
    if (callKind) return { channel, callKind };
  }
  throw new Error(`No registered channel has call kind ${call.kind}.`);
}
