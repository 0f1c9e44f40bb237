import { getChannel, getOperationChannel } from "./channels.ts";
import { getFleetName } from "./names.ts";
import type { Catalog } from "./types.ts";

const CREDENTIAL_TERM = /^(token|key|apikey|secret|password|passwd|pat|creds?|credentials?|bearer|jwt)s?\d*$/;
const GENERIC_TERM = /^(prod|production|staging|stage|dev|test|qa|live|default|main|my|new|old|api|v?\d+)$/;

/** Returns a sentence for each setting in `catalog` that is valid but probably unintended. */
export function listWarnings({ channels, connections, operations }: Catalog): string[] {
  const connectionWarnings = [...connections.values()].flatMap((connection) => {
    const name = getFleetName(connection.name);
    const predicates = [...listNameWarnings(name), ...getChannel(channels, connection).listWarnings(connection)];
    return predicates.map((predicate) => `${name} ${predicate}`);
  });
  const operationWarnings = [...operations.values()].flatMap((operation) => {
    const predicates = getOperationChannel(channels, operation).operationKind.listWarnings(operation);
    return predicates.map((predicate) => `${operation.name} ${predicate}`);
  });
  return [...new Set([...connectionWarnings, ...operationWarnings])];
}

function listNameWarnings(name: string): string[] {
  const terms = name.toLowerCase().split(/[._-]+/);
  const hint = "Name it for its target and purpose, like artifact-publish-prod.";
  if (terms.some((term) => CREDENTIAL_TERM.test(term))) return [`names a credential type. ${hint}`];
  const specificTerms = terms.filter((term) => !GENERIC_TERM.test(term));
  const minTermCount = /\d/.test(name) ? 1 : 2;
  return specificTerms.length < minTermCount ? [`is vague. ${hint}`] : [];
}
