import { matchesGlob } from "node:path";
import { CHANNEL_NEUTRAL_DIRECTORIES, HOST_AGENT, LAYERS, RESTRICTIONS } from "./rules.ts";
import type { SourceFile } from "./source-files.ts";

type SourceFiles = Map<string, SourceFile>;

/** Returns one message for each violation of rules.ts, and for each import cycle. */
export function listViolations(files: SourceFiles): string[] {
  return [...checkLayers(files), ...checkCycles(files), ...checkHostAgentPackages(files), ...checkChannelNames(files)];
}

function isUnder(path: string, patterns: string[]): boolean {
  return patterns.some((pattern) =>
    pattern.includes("*") ? matchesGlob(path, pattern) : path === pattern || path.startsWith(`${pattern}/`),
  );
}

function getLayerIndex(path: string): number {
  return LAYERS.findIndex((directories) => isUnder(path, directories));
}

function* checkLayers(files: SourceFiles): Generator<string> {
  for (const [path, { imports }] of files) {
    if (getLayerIndex(path) < 0) yield `${path} is in no layer`;
    for (const target of imports) {
      if (!files.has(target)) continue;
      if (getLayerIndex(target) < getLayerIndex(path)) yield `${path} imports ${target}: that is a higher layer`;
      for (const { importers, forbidden, allowed = [], reason } of RESTRICTIONS) {
        const isForbidden = isUnder(path, importers) && isUnder(target, forbidden) && !isUnder(target, allowed);
        if (isForbidden) yield `${path} imports ${target}: ${reason}`;
      }
    }
  }
}

/** A depth-first search, which reports one cycle for each back edge. */
function* checkCycles(files: SourceFiles): Generator<string> {
  const visited = new Set<string>();
  function* visitFile(path: string, ancestors: string[]): Generator<string> {
    if (ancestors.includes(path))
      yield `import cycle: ${[...ancestors.slice(ancestors.indexOf(path)), path].join(" -> ")}`;
    if (visited.has(path)) return;
    visited.add(path);
    for (const target of files.get(path)?.imports ?? []) yield* visitFile(target, [...ancestors, path]);
  }
  for (const path of files.keys()) yield* visitFile(path, []);
}

function* checkHostAgentPackages(files: SourceFiles): Generator<string> {
  const reachablePaths = new Set(files.keys().filter((path) => isUnder(path, [HOST_AGENT.directory])));
  // Iterating a `Set` also visits the entries that are added during the loop.
  for (const path of reachablePaths) {
    for (const target of files.get(path)?.imports ?? []) reachablePaths.add(target);
    for (const name of files.get(path)?.packages ?? []) {
      if (!HOST_AGENT.packages.includes(name)) yield `${path} imports the package ${name}: sp-host loads this file`;
    }
  }
}

function* checkChannelNames(files: SourceFiles): Generator<string> {
  const channelNames = new Set(files.keys().flatMap((path) => path.match(/^channels\/([^/]+)\//)?.slice(1) ?? []));
  for (const [path, { stringLiterals }] of files) {
    if (!isUnder(path, CHANNEL_NEUTRAL_DIRECTORIES)) continue;
    for (const name of channelNames.intersection(stringLiterals)) yield `${path} contains the channel name "${name}"`;
  }
}
