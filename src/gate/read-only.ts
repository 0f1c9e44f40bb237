import type { Plan } from "../catalog/types.ts";

/** Whether the action changes nothing at its target. */
export function isReadOnly({ channel, action }: Plan): boolean {
  return channel.isReadOnly(action);
}
