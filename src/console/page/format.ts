import type { Caller } from "../../platform/caller-types.ts";
import { formatCount, formatTimeOfDay } from "../../system/text.ts";

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

export function formatDuration(ms: number): string {
  if (ms >= 2 * DAY_MS) return formatCount(Math.floor(ms / DAY_MS), "day");
  return ms >= HOUR_MS
    ? formatCount(Math.floor(ms / HOUR_MS), "hour")
    : formatCount(Math.floor(ms / MINUTE_MS), "minute");
}

export function formatAge(time: number | string): string {
  const ms = Date.now() - new Date(time).getTime();
  if (ms <= -MINUTE_MS) return `${formatDuration(-ms)} ahead of this clock`;
  return ms < MINUTE_MS ? "just now" : `${formatDuration(ms)} ago`;
}

/** Formats `time` in the local time zone, omitting today's date. */
export function formatTime(time: number | string): string {
  const date = new Date(time);
  const timeOfDay = formatTimeOfDay(time);
  if (date.toDateString() === new Date().toDateString()) return timeOfDay;
  const [month, day] = [date.getMonth() + 1, date.getDate()].map((part) => String(part).padStart(2, "0"));
  return `${date.getFullYear()}-${month}-${day} ${timeOfDay}`;
}

/** Returns the base names of `caller`'s executable and script. Prompts and the session view show full paths. */
export function getShortName(caller: Caller | undefined): string {
  const getBaseName = (path: string | undefined): string | undefined => path?.split("/").at(-1);
  return [getBaseName(caller?.executable), getBaseName(caller?.script)].filter(Boolean).join(" ") || "Unknown program";
}
