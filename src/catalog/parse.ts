import type * as z from "zod";
import type { Channel } from "../channel-api/channel.ts";
import { CatalogLocation, type ValidationError } from "../channel-api/location.ts";
import { buildCatalog } from "./build.ts";
import { createValidationError, readDocument, toPlainValue } from "./document.ts";
import { DEFAULT_LAYER, listLayers } from "./layers.ts";
import { findNotificationKind } from "./notifications.ts";
import { type CatalogInput, createCatalogSchema } from "./schema.ts";
import type { Catalog, CatalogSource, LayerSource } from "./types.ts";

const TYPE_DESCRIPTIONS: Record<string, string> = {
  object: "a mapping of keys to values",
  record: "a mapping of names to entries",
  array: "a list, such as [a, b]",
  string: "text. Put it in quotes",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
};

interface ParsedInput {
  input: CatalogInput;
  /** Returns an error that gives each of `errors` its line number. */
  createError(errors: ValidationError[]): Error;
}

const schemaCache = new WeakMap<readonly Channel[], z.ZodType<CatalogInput>>();

/** Throws `invalid_request`, with a line number and a fix for each validation error. Empty text is an empty catalog. */
export function parseCatalog(
  source: CatalogSource,
  channels: readonly Channel[],
  pins: Record<string, unknown> = {},
): Catalog {
  const layers = listLayers(source).map(({ name, text, files }) => ({
    ...parseInput(text, channels, source.layers && name),
    name,
    files,
    root: new CatalogLocation(),
  }));
  const catalog = buildCatalog(layers, pins, channels);
  for (const { root, createError } of layers) if (root.errors.length > 0) throw createError(root.errors);
  return catalog;
}

/** Throws as `parseCatalog` does, but skips the entries whose validity may depend on another layer. */
export function validateLayer({ text, files }: LayerSource, channels: readonly Channel[]): void {
  const { input, createError } = parseInput(text, channels);
  const ownOperations = Object.entries(input.operations ?? {}).filter(([, { connection }]) =>
    Object.hasOwn(input.connections ?? {}, connection),
  );
  const ownInput = { ...input, operations: Object.fromEntries(ownOperations), profiles: null, callers: null };
  const root = new CatalogLocation();
  buildCatalog([{ name: DEFAULT_LAYER, input: ownInput, files, root }], {}, channels);
  if (root.errors.length > 0) throw createError(root.errors);
}

/** Returns the paths, as `text` spells them, of the files that `parseCatalog` needs. Throws if `text` is malformed. */
export function listReferencedFiles(text: string, channels: readonly Channel[]): string[] {
  const { connections, notifications } = parseInput(text, channels).input;
  const paths = Object.values(connections ?? {}).flatMap((entry) =>
    channels.flatMap((channel) => (entry[channel.name] === undefined ? [] : channel.listReferencedFiles(entry))),
  );
  for (const entry of notifications ?? [])
    paths.push(...(findNotificationKind(channels)?.listReferencedFiles(entry) ?? []));
  return [...new Set(paths)];
}

/** `layerName` appears in the errors. */
function parseInput(text: string, channels: readonly Channel[], layerName?: string): ParsedInput {
  const document = readDocument(text, "core");
  const createError = (errors: ValidationError[]): Error => createValidationError(text, document, errors, layerName);
  const schema = schemaCache.getOrInsertComputed(channels, createCatalogSchema);
  const result = schema.safeParse(toPlainValue(text, document), { error: formatIssue });
  if (!result.success) throw createError(result.error.issues.flatMap((issue) => convertIssue(issue, [])));
  return { input: result.data, createError };
}

/** No message includes `issue.input`, which could be a secret that was pasted by mistake. */
function formatIssue(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return "This key is missing. Add it.";
  if (issue.code === "invalid_type") return `It must be ${TYPE_DESCRIPTIONS[issue.expected] ?? issue.expected}.`;
  if (issue.code === "invalid_value") return `It must be one of: ${issue.values.join(", ")}.`;
  if (issue.code === "too_big") return `It is over the limit of ${issue.maximum}.`;
  if (issue.code === "too_small") {
    return issue.origin === "number" ? `It must be at least ${issue.minimum}.` : "It is empty. Fill it in.";
  }
  if (issue.code === "invalid_union" && Array.isArray(issue.options)) {
    return `It must be one of: ${issue.options.join(", ")}.`;
  }
  return undefined;
}

function convertIssue(issue: z.core.$ZodIssue, parentPath: PropertyKey[]): ValidationError[] {
  const path = [...parentPath, ...issue.path];
  if (issue.code === "unrecognized_keys") {
    const messages = issue.message.split("\n");
    return issue.keys.map((key, index) => ({ path: [...path, key], text: messages[index] ?? issue.message }));
  }
  if (issue.code === "invalid_key") return issue.issues.flatMap((child) => convertIssue(child, path));
  if (issue.code === "invalid_union" && issue.errors.length > 0) {
    // Report against the alternative whose shape the value has, or else the first.
    const isBelowTopLevel = (child: z.core.$ZodIssue): boolean =>
      child.path.length > 0 || !child.code.startsWith("invalid_");
    const issues = issue.errors.find((alternative) => alternative.every(isBelowTopLevel)) ?? issue.errors[0] ?? [];
    return issues.flatMap((child) => convertIssue(child, path));
  }
  return [{ path, text: issue.message }];
}
