// `auth` as a list: several static credentials in one request.
import * as z from "zod";
import type { Secret } from "../../../crypto/secret.ts";
import type { AuthBuildContext, AuthType } from "./auth-type.ts";
import { basicAuth } from "./basic.ts";
import { bearerAuth } from "./bearer.ts";
import { headerAuth } from "./header.ts";
import { queryAuth } from "./query.ts";

const ITEM_TYPES = { bearer: bearerAuth, basic: basicAuth, header: headerAuth, query: queryAuth };

export const authListSchema = z
  .array(z.discriminatedUnion("type", [bearerAuth.schema, basicAuth.schema, headerAuth.schema, queryAuth.schema]))
  .min(1);
type AuthItem = z.output<typeof authListSchema>[number];

export interface AuthList {
  type: "list";
  items: AuthItem[];
}

export const listAuth: Omit<AuthType<AuthList>, "schema"> = {
  listSecretBindings: ({ items }) => items.flatMap((item) => getItemType(item).listSecretBindings(item)),
  isCredentialHeader: ({ items }, name) => items.some((item) => getItemType(item).isCredentialHeader?.(item, name)),
  isCredentialParameter: ({ items }, name) =>
    items.some((item) => getItemType(item).isCredentialParameter?.(item, name)),
  async signRequest(request, { items }, context): Promise<Secret[]> {
    const sentValues: Secret[] = [];
    for (const item of items) sentValues.push(...(await getItemType(item).signRequest(request, item, context)));
    return sentValues;
  },
};

/** Validates each item, and reports one that sets the same field as an earlier item. */
export function buildAuthList(inputs: AuthItem[], context: AuthBuildContext): AuthList {
  const roles = new Set<string>();
  const items = inputs.map((input, index) => {
    const location = context.location.getChild(index);
    const itemType = getItemType(input);
    for (const { role } of itemType.listSecretBindings(input)) {
      if (roles.has(role)) location.addError(`An earlier item also sets ${role}. Remove one of them.`);
      roles.add(role);
    }
    return itemType.buildConfig?.(input, { ...context, location }) ?? input;
  });
  return { type: "list", items };
}

function getItemType(item: AuthItem): AuthType<AuthItem> {
  return ITEM_TYPES[item.type] as AuthType<AuthItem>;
}
