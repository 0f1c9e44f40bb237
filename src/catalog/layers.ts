// A stored catalog is a default layer and any number of named ones, each applied from a file of its own.
import { createInvalidRequestError } from "../errors/errors.ts";
import type { CatalogSource, Layer, LayerSource } from "./types.ts";

export const DEFAULT_LAYER = "default";
export const LAYER_NAME = /^[a-z\d][a-z\d_.-]{0,63}$/;
const MAX_NAMED_LAYERS = 32;

/** Returns the default layer, followed by the named ones. */
export function listLayers({ text, files, layers = [] }: CatalogSource): Layer[] {
  return [{ name: DEFAULT_LAYER, text, files }, ...layers];
}

/** Throws if `source` has no layer `name`. */
export function getLayer(source: CatalogSource, name: string = DEFAULT_LAYER): Layer {
  const layers = listLayers(source);
  const layer = layers.find((candidate) => candidate.name === name);
  if (layer) return layer;
  throw createInvalidRequestError(
    `No layer is named ${name}. The layers are: ${layers.map((other) => other.name).join(", ")}.`,
    `\`sp apply FILE --layer ${name}\` creates it.`,
  );
}

/** Returns `source` with `content` as its layer `name`. A named layer whose text is blank is removed. */
export function replaceLayer(source: CatalogSource, name: string, content: LayerSource): CatalogSource {
  const { text, files } = name === DEFAULT_LAYER ? content : source;
  const layers = source.layers?.filter((layer) => layer.name !== name) ?? [];
  if (name !== DEFAULT_LAYER && content.text.trim() !== "") layers.push({ ...content, name });
  if (layers.length > MAX_NAMED_LAYERS) {
    throw createInvalidRequestError(
      `A catalog has at most ${MAX_NAMED_LAYERS} named layers.`,
      "Remove one with `sp apply /dev/null --layer NAME`.",
    );
  }
  layers.sort((a, b) => (a.name < b.name ? -1 : 1));
  return layers.length > 0 ? { text, files, layers } : { text, files };
}
