// A connection's `delegates` are the connections that its local server process may use, on behalf of one session.
import type { Catalog, Plan } from "../catalog/types.ts";
import { SealpostError } from "../errors/errors.ts";

const delegatedNameCache = new WeakMap<Catalog, Set<string>>();

/**
 * Returns `plan`, attributed to the server of `delegator` if there is one. Otherwise throws `out_of_scope` if `plan` uses
 * a delegate, through which an agent would avoid the rules on the server's tools.
 */
export function applyDelegation(catalog: Catalog, delegator: string | undefined, plan: Plan): Plan {
  if (delegator !== undefined) return { ...plan, detail: `the server of ${delegator}: ${plan.detail}` };
  const delegatedNames = delegatedNameCache.getOrInsertComputed(
    catalog,
    () => new Set(catalog.connections.values().flatMap(({ delegates = [] }) => delegates)),
  );
  if (!delegatedNames.has(plan.name)) return plan;
  const hint = "Do not retry. Call that server's tools, or ask your user for a connection of your own.";
  throw new SealpostError("out_of_scope", `${plan.name} is reserved for an MCP server.`, hint);
}
