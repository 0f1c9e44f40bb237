import { InvalidArgumentError } from "commander";
import { LAYER_NAME } from "../catalog/layers.ts";
import { ERROR_CODES } from "../errors/errors.ts";
import { OUTCOMES } from "../protocol/views.ts";

// Option parsers for commander, which prefixes each error message with the option's name.

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const MAX_PORT = 65_535;

/** Appends `value` to the `previous` values of a repeatable option. */
export function collectValues(value: string, previous: string[] = []): string[] {
  return [...previous, value];
}

/** Parses a comma-separated `list` of names. */
export function parseNames(list: string): string[] {
  const names = list.split(",").flatMap((name) => name.trim() || []);
  if (names.length === 0) throw new InvalidArgumentError("Give at least one name.");
  return names;
}

/** Appends the names in `list` to the `previous` names of a repeatable option. */
export function collectNames(list: string, previous: string[] = []): string[] {
  return [...previous, ...parseNames(list)];
}

/** Rejects an empty value, which usually comes from an unset shell variable. */
export function parseNonEmpty(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("The value is empty.");
  return text;
}

export function parseLayerName(text: string): string {
  const name = text.trim().toLowerCase();
  if (!LAYER_NAME.test(name))
    throw new InvalidArgumentError("Expected up to 64 letters, digits, -, _ and ., such as team.");
  return name;
}

export function parseInteger(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError("Expected a positive integer.");
  return Number(text);
}

export function parseSeconds(text: string): number {
  const seconds = Number(text);
  if (seconds > 0 && Number.isFinite(seconds)) return seconds;
  throw new InvalidArgumentError("Expected a number of seconds, such as 90.");
}

export function parsePort(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > MAX_PORT) {
    throw new InvalidArgumentError(`Expected a port number up to ${MAX_PORT}.`);
  }
  return Number(text);
}

/** Returns the timestamp that is `age`, such as `30m`, before now. */
export function parseAge(age: string): number {
  const [, amount, unit = ""] = /^\s*(\d+(?:\.\d+)?) *([smhd])\s*$/.exec(age.toLowerCase()) ?? [];
  const unitMs = UNIT_MS[unit];
  if (!unitMs) throw new InvalidArgumentError("Expected an age such as 90s, 30m, 1h or 7d.");
  return Date.now() - Number(amount) * unitMs;
}

/** Rejects an unknown outcome, because an empty result would wrongly suggest that no such event occurred. */
export function parseOutcome(text: string): string {
  const validOutcomes = new Set<string>([...OUTCOMES, ...ERROR_CODES]);
  const outcome = text.trim().toLowerCase();
  if (!validOutcomes.has(outcome)) throw new InvalidArgumentError(`Use one of: ${[...validOutcomes].join(", ")}.`);
  return outcome;
}
