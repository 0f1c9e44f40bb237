import { statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Command } from "commander";
import { parse as parseYaml } from "yaml";
import { DEFAULT_LAYER, getLayer } from "../catalog/layers.ts";
import { getFleetName } from "../catalog/names.ts";
import { listReferencedFiles, parseCatalog, validateLayer } from "../catalog/parse.ts";
import type { Catalog, CatalogSource, Connection, LayerSource } from "../catalog/types.ts";
import { CHANNELS } from "../channels/registry.ts";
import { generateSudoers } from "../channels/ssh/sudoers.ts";
import { type Review, reviewCatalog } from "../client/catalog-review.ts";
import type { OperatorClient } from "../client/operator.ts";
import { readText } from "./files.ts";
import { withDaemon } from "./operator.ts";
import { printJson, printNotice, printOutput, printWarnings } from "./output.ts";
import { pinTools } from "./pin.ts";
import { requireConfirmation } from "./questions.ts";
import { confirmPairs } from "./secret-sources/pairs.ts";

interface ConfirmationOptions {
  yes?: boolean;
  /** The ids of the pairs that need no prompt. */
  confirm?: string[];
}

/** Returns the active catalog. */
export async function fetchCatalog(daemon: OperatorClient): Promise<Catalog> {
  return parseCatalog(await daemon.call("catalog"), CHANNELS);
}

/** Returns the connections that a new entry of the default layer may use as jump hosts, or share a key with. */
export async function fetchDefaultLayerConnections(daemon: OperatorClient): Promise<Connection[]> {
  const { connections, connectionLayers } = await fetchCatalog(daemon);
  return [...connections.values()].filter(({ name }) => connectionLayers.get(getFleetName(name)) === DEFAULT_LAYER);
}

export async function applyCatalog(command: Command, file: string): Promise<void> {
  const options = command.opts<ConfirmationOptions & { layer?: string }>();
  const source = await readCatalog(file);
  // `sp doctor` reads the path again, which a pipe does not permit.
  if (options.layer && statSync(file).isFile()) source.path = resolve(file);
  await withDaemon(command, async (daemon) =>
    confirmAndApply(daemon, source, await reviewCatalog(daemon, source, options.layer), options),
  );
}

/** Shows `review`, and applies `source` if the user confirms it and each new pair. */
export async function confirmAndApply(
  daemon: OperatorClient,
  source: LayerSource,
  review: Review,
  options: ConfirmationOptions,
): Promise<void> {
  const { base, layer, newPairs } = review;
  const removesLayer = (layer ?? DEFAULT_LAYER) !== DEFAULT_LAYER && source.text.trim() === "";
  // Throws for a misspelled name, which would otherwise look like a successful removal.
  if (removesLayer) getLayer(await daemon.call("catalog"), layer);
  showReview(review);
  if ([review.widens, review.narrows, review.removes].flat().length === 0) {
    printOutput("Agent permissions are unchanged.");
  }
  const confirmedPairs = await confirmPairs(newPairs, options.confirm);
  const layerQuestion = `${removesLayer ? "The file is empty. Remove" : "Apply this as"} the layer ${layer}?`;
  await requireConfirmation(layer ? layerQuestion : "Apply this catalog?", options);
  await daemon.call("apply", { source, layer, base, confirmedPairs });
  printOutput(removesLayer ? `Removed the layer ${layer}.` : "Applied.");
  await pinTools(daemon, options);
}

export function showReview({ widens, narrows, removes, notes, warnings }: Review): void {
  const sections = { Widens: widens, Narrows: narrows, Removes: removes, Notes: notes };
  for (const [title, lines] of Object.entries(sections)) {
    if (lines.length > 0) printOutput([`${title}:`, ...lines].join("\n  "));
  }
  printWarnings(warnings);
}

/** Prints one layer of the active catalog, or the sudoers rules of one connection. */
export async function printConfig(
  daemon: OperatorClient,
  options: { sudoers?: string; layer?: string; json?: boolean },
): Promise<void> {
  const { sudoers: connection, layer, json } = options;
  const source = await daemon.call("catalog");
  if (!connection) return printLayer(source, layer, json);
  const text = generateSudoers(parseCatalog(source, CHANNELS), connection);
  if (json) printJson(text);
  else printCatalogText(text);
}

/** Prints only the layer `name`, so that applying the output again copies no other layer's entries. */
export function printLayer(source: CatalogSource, name: string | undefined, json = false): void {
  const layer = getLayer(source, name);
  if (json) printJson(parseYaml(layer.text) ?? {});
  else if (layer.text !== "" || !source.layers) printCatalogText(layer.text);
  if (!source.layers || layer.name !== DEFAULT_LAYER) return;
  const state = layer.text === "" ? "The default layer is empty" : "This is the default layer";
  printNotice(`${state}. --layer NAME prints another: ${source.layers.map((other) => other.name).join(", ")}.`);
}

/** A pipe receives the exact `text`, so that it can be saved and applied again. */
function printCatalogText(text: string): void {
  if (text === "") printNotice("The catalog is empty. `sp add` adds a connection.");
  else if (process.stdout.isTTY) printOutput(text.replaceAll("\r\n", "\n").trimEnd());
  else process.stdout.write(text);
}

/**
 * Reads `file` and each file that it references once, so that a later edit cannot make the applied catalog differ from
 * the reviewed one. A referenced path is looked up in `storedFiles`, and then relative to `baseDirectory`.
 */
export async function readCatalog(
  file: string,
  baseDirectory: string = dirname(file),
  storedFiles: CatalogSource["files"] = {},
): Promise<LayerSource> {
  const text = await readText(file);
  const entries = await Promise.all(
    listReferencedFiles(text, CHANNELS).map(async (name) => [
      name,
      Object.hasOwn(storedFiles, name) ? storedFiles[name] : await readText(resolve(baseDirectory, name)),
    ]),
  );
  const source = { text, files: Object.fromEntries(entries) };
  validateLayer(source, CHANNELS);
  return source;
}
