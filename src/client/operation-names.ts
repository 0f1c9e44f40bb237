import { parseCatalog } from "../catalog/parse.ts";
import { CHANNELS } from "../channels/registry.ts";

/**
 * Returns the operations of `connection`, for `LogQuery.operations`. Returns none if `fetchCatalog` rejects, as it does
 * while the vault is locked: a search then relies on each record's `connection` field.
 */
export async function listOperationNames(
  fetchCatalog: () => Promise<Parameters<typeof parseCatalog>[0]>,
  connection: string,
): Promise<string[]> {
  const source = await fetchCatalog().catch(() => undefined);
  const operations = source ? [...parseCatalog(source, CHANNELS).operations.values()] : [];
  return operations.filter((operation) => operation.connection === connection).map(({ name }) => name);
}
