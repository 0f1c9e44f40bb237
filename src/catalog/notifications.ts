// The catalog's top-level `notifications` list.
import * as z from "zod";
import type { Channel } from "../channel-api/channel.ts";
import type { CatalogLocation } from "../channel-api/location.ts";
import type { NotificationChannel, NotificationKind, NotificationTarget } from "../channel-api/notifications.ts";
import type { CatalogDiff } from "../channel-api/types.ts";
import { diffFields } from "./diff-fields.ts";
import { listCapturedSecrets, mapSecretsToConnections } from "./secrets.ts";
import type { Catalog, CatalogSource } from "./types.ts";

const MAX_NOTIFICATION_TARGETS = 16;

export function findNotificationKind(channels: readonly Channel[]): NotificationKind | undefined {
  return channels.find((channel): channel is NotificationChannel => "notificationKind" in channel)?.notificationKind;
}

export function createNotificationsSchema(channels: readonly Channel[]): z.ZodType<unknown[] | null | undefined> {
  return z
    .array(findNotificationKind(channels)?.schema ?? z.never())
    .max(MAX_NOTIFICATION_TARGETS)
    .nullish()
    .describe("Services that are told when a request waits for approval. They receive fixed text and a link");
}

/** Builds `inputs` into `catalog.notifications`. Reports each secret that a connection or a capture also uses. */
export function addNotifications(
  catalog: Catalog,
  inputs: unknown[],
  files: CatalogSource["files"],
  root: CatalogLocation,
): void {
  if (inputs.length === 0) return;
  const connectionsBySecret = mapSecretsToConnections(catalog);
  const capturedNames = listCapturedSecrets(catalog);
  for (const [index, input] of inputs.entries()) {
    const location = root.getChild("notifications", index);
    const target = findNotificationKind(catalog.channels)?.buildTarget(input, { files, location });
    if (!target) continue;
    catalog.notifications.push(target);
    for (const { name } of target.bindings) {
      const user = connectionsBySecret.get(name)?.[0] ?? (capturedNames.has(name) && "an operation's capture");
      if (!user) continue;
      location.addError(
        `The secret ${name} is also used by ${user}, so an agent could forge notifications. Use a separate secret.`,
      );
    }
  }
}

export function diffNotifications(before: NotificationTarget[], after: NotificationTarget[], diff: CatalogDiff): void {
  const getSubject = ({ type, destination }: NotificationTarget): string => `${type} at ${destination}`;
  const unmatchedTargets = [...before];
  for (const target of after) {
    const index = unmatchedTargets.findIndex((candidate) => getSubject(candidate) === getSubject(target));
    const [previous] = index < 0 ? [] : unmatchedTargets.splice(index, 1);
    if (!previous) diff.widens.push(`Notifications now go to ${getSubject(target)}.`);
    diffFields(`The notification to ${getSubject(target)}`, previous?.settings, target.settings, diff.widens);
  }
  for (const target of unmatchedTargets) diff.narrows.push(`Notifications no longer go to ${getSubject(target)}.`);
}
