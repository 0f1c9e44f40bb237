import type { Channel } from "../channel-api/channel.ts";
import { hostChannel } from "./host/channel.ts";
import { httpChannel } from "./http/channel.ts";
import { mcpChannel } from "./mcp/channel.ts";
import { sqlChannel } from "./sql/channel.ts";
import { sshChannel } from "./ssh/channel.ts";

/** Every channel. Importing this module loads no executor. */
export const CHANNELS: readonly Channel[] = [httpChannel, sshChannel, hostChannel, sqlChannel, mcpChannel];
