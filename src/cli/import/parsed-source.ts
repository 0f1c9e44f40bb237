import type { Secret } from "../../crypto/secret.ts";

export interface Variable {
  name: string;
  value: Secret;
  /** The line or the server that defines it. */
  location: string;
}

/** The parsed contents of a file. Only `value` contains any part of a secret. */
export interface ParsedSource {
  variables: Variable[];
  /** Warnings about values that were parsed, but may not be what the user expects. */
  warnings: string[];
  /** Errors for values that were not parsed, each with its fix. */
  problems: string[];
}

/** `$NAME`, `${NAME}` or `$(command)`, which some programs would replace. */
export const REFERENCE = /\$[A-Za-z_{(]/;

export function formatLiteralWarning(name: string, location: string): string {
  return `${name} (${location}) holds a $ reference. It is kept literally: nothing is expanded or run.`;
}
