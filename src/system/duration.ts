const UNIT_SECONDS: Record<string, number> = { h: 3600, m: 60, s: 1 };

/** Returns the seconds in `text`, such as `90s`, `15m` or `1h30m`, or undefined unless it is a positive duration. */
export function parseDuration(text: string): number | undefined {
  const compactText = text.toLowerCase().replace(/\s+/g, "");
  if (!/^(\d{1,6}[hms]){1,3}$/.test(compactText)) return undefined;
  let seconds = 0;
  for (const [, count, unit = ""] of compactText.matchAll(/(\d+)(.)/g)) {
    seconds += Number(count) * (UNIT_SECONDS[unit] ?? 0);
  }
  return seconds || undefined;
}

/** Returns `seconds` in the form that `parseDuration` reads. */
export function formatSeconds(seconds: number): string {
  const counts = { h: Math.floor(seconds / 3600), m: Math.floor(seconds / 60) % 60, s: Math.floor(seconds) % 60 };
  const parts = Object.entries(counts).map(([unit, count]) => (count > 0 ? `${count}${unit}` : ""));
  return parts.join("") || "0s";
}
