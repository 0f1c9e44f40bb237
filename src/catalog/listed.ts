import type { CatalogDiff } from "../channel-api/types.ts";
import { describeOperation, type ListedEntry } from "./describe.ts";
import { listMembers } from "./names.ts";
import type { CatalogInput } from "./schema.ts";
import type { Catalog } from "./types.ts";

/** Fills `catalog.listedNames`: each entry with `listed: true`, and each profile that has only listed members. */
export function addListedNames(catalog: Catalog, input: CatalogInput): void {
  for (const [name, { listed }] of Object.entries({ ...input.connections, ...input.operations })) {
    if (listed) catalog.listedNames.add(name);
  }
  for (const [name, members] of catalog.profiles) {
    if (members.every((member) => catalog.listedNames.has(member))) catalog.listedNames.add(name);
  }
}

/** Returns the entry of each listed name for which `isIncluded` returns true. A fleet's members are not named. */
export function describeListedNames(catalog: Catalog, isIncluded: (name: string) => boolean): ListedEntry[] {
  return [...catalog.listedNames].flatMap((name): ListedEntry[] => {
    const members = catalog.profiles.get(name);
    if (members) return members.some(isIncluded) ? [{ kind: "profile", name, members }] : [];
    if (!isIncluded(name)) return [];
    const operation = catalog.operations.get(name);
    if (operation) return [{ kind: "operation", ...describeOperation(operation) }];
    return listMembers(catalog, name)
      .slice(0, 1)
      .map(({ purpose, channel }) => ({ kind: "connection", name, purpose, channel }));
  });
}

export function diffListedNames(before: Catalog, after: Catalog, diff: CatalogDiff): void {
  const added = [...after.listedNames.difference(before.listedNames)];
  const removed = [...before.listedNames.difference(after.listedNames)];
  if (added.length > 0) diff.widens.push(`Agents now see these names before any grant: ${added.join(", ")}.`);
  if (removed.length > 0) diff.narrows.push(`Agents no longer see these names before a grant: ${removed.join(", ")}.`);
}
