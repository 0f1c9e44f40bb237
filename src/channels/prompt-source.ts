import { Cosigner } from "./host/cosigner.ts";
import type { ChannelServices, PromptEvents, PromptSource } from "./operator-method.ts";

export function createPromptSource(services: ChannelServices, events: PromptEvents): PromptSource {
  return new Cosigner(services, events);
}
