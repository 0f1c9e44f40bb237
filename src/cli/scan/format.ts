import { escapeInvisible, formatCount } from "../../system/text.ts";
import { formatScanTotals, type ScanResult, type SecretOccurrence } from "./scan.ts";

/** Returns one line per occurrence, one per skipped item, and a summary line. */
export function formatScanResult(scan: ScanResult): string[] {
  const locationCount = new Set(scan.copies.map(({ place }) => place)).size;
  const summary = locationCount === 0 ? "No copies" : `Copies in ${formatCount(locationCount, "location")}`;
  return [
    ...scan.copies.map((copy) => `${formatLocation(copy)}  ${copy.name}${copy.retired ? " (retired)" : ""}`),
    ...scan.unreadable.map(({ place, cause }) => `Not read: ${place} (${cause})`),
    ...(scan.too_short.length > 0 ? [`Too short or too common to look for: ${scan.too_short.join(", ")}`] : []),
    `${summary}. Looked at ${formatScanTotals(scan)}, and the environment.`,
  ].map(escapeInvisible);
}

function formatLocation(copy: SecretOccurrence): string {
  if (copy.in === "environment") return `the environment variable ${copy.place}`;
  if (copy.in === "file name") return `the name of ${copy.place}`;
  const countSuffix = copy.count > copy.lines.length ? ` (${copy.count} times)` : "";
  return `${copy.place}:${copy.lines.join(",")}${countSuffix}`;
}
