import * as z from "zod";
import type { AuthBuildContext, AuthType } from "./auth-type.ts";
import { awsSigV4Auth } from "./aws-sigv4.ts";
import { awsSsoAuth } from "./aws-sso.ts";
import { basicAuth } from "./basic.ts";
import { bearerAuth } from "./bearer.ts";
import { gcpServiceAccountAuth } from "./gcp-service-account.ts";
import { gitHubAppAuth } from "./github-app.ts";
import { headerAuth } from "./header.ts";
import { type AuthList, authListSchema, buildAuthList, listAuth } from "./list.ts";
import { noAuth } from "./none.ts";
import { oauth2Auth } from "./oauth2.ts";
import { ociRegistryAuth } from "./oci-registry.ts";
import { pathAuth } from "./path.ts";
import { queryAuth } from "./query.ts";

const AUTH_TYPES = [
  noAuth,
  bearerAuth,
  basicAuth,
  headerAuth,
  queryAuth,
  oauth2Auth,
  awsSigV4Auth,
  gitHubAppAuth,
  awsSsoAuth,
  gcpServiceAccountAuth,
  ociRegistryAuth,
  pathAuth,
] as const;

type AnyAuthType = (typeof AUTH_TYPES)[number];
type AnySchema = AnyAuthType["schema"];
type ConfigOf<Type extends AnyAuthType> = Type extends { buildConfig(...args: never[]): infer Config }
  ? Config
  : z.output<Type["schema"]>;

/** An endpoint's `auth` as it is written in the catalog file. */
export type AuthInput = z.output<AnySchema>;
/** An endpoint's `auth` in the built catalog. It contains secret names, never values. */
export type Auth = ConfigOf<AnyAuthType> | AuthList;

const singleAuthSchema = z.discriminatedUnion(
  "type",
  AUTH_TYPES.map(({ schema }) => schema) as [AnySchema, ...AnySchema[]],
);
export const authSchema = z.union([singleAuthSchema, authListSchema]);

const authTypesByName = new Map(AUTH_TYPES.map((authType) => [authType.schema.shape.type.value, authType]));

/** Returns the implementation of `auth.type`. Pass the same `auth` to its methods. */
export function getAuthType(auth: AuthInput | AuthList): AuthType<Auth, AuthInput> {
  return (auth.type === "list" ? listAuth : authTypesByName.get(auth.type)) as AuthType<Auth, AuthInput>;
}

export function buildAuth(input: z.output<typeof authSchema>, context: AuthBuildContext): Auth {
  if (Array.isArray(input)) return buildAuthList(input, context);
  return getAuthType(input).buildConfig?.(input, context) ?? (input as Auth);
}
