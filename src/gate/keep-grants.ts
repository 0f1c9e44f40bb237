import { getDefinitionDigest } from "../catalog/names.ts";
import type { Catalog } from "../catalog/types.ts";
import type { Gate } from "./gate.ts";

/**
 * Binds each grant that was valid in `previousCatalog` to its definition in the active catalog, so that
 * `handleCatalogChange` keeps it. The caller must have verified that `approver` approved this change.
 */
export function keepGrants(gate: Gate, previousCatalog: Catalog, approver: string): void {
  const catalog = gate.vault?.catalog;
  if (!catalog) return;
  for (const session of gate.sessions.listSessions()) {
    for (const [name, grant] of session.grants) {
      const definition = getDefinitionDigest(catalog, name);
      const wasValid =
        grant.definition !== undefined && grant.definition === getDefinitionDigest(previousCatalog, name);
      if (!wasValid || definition === undefined || definition === grant.definition) continue;
      grant.definition = definition;
      gate.audit.append({ type: "operator", event: "grant_kept", name, detail: `${session.id}, by ${approver}` });
    }
  }
}
