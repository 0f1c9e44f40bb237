import type { Engine } from "../../../channels/sql/types.ts";
import { Secret } from "../../../crypto/secret.ts";
import { createInvalidRequestError } from "../../../errors/errors.ts";

export interface DatabaseUrl {
  engine: Engine;
  host: string;
  port: number | undefined;
  database: string;
  user: string;
  password: Secret | undefined;
}

/** A driver suffix, as in SQLAlchemy's `postgresql+psycopg`, is ignored. */
const SCHEME = /^(postgres|postgresql|mysql2?|mariadb)(\+\w+)?:\/\//i;

export function isDatabaseUrl(text: string): boolean {
  return SCHEME.test(text);
}

/** Ignores the query, such as `sslmode`. Throws `invalid_request`, whose message contains no part of `text`. */
export function parseDatabaseUrl(text: string): DatabaseUrl {
  const url = isDatabaseUrl(text) ? URL.parse(text) : null;
  const error = createInvalidRequestError(
    "This is not a URL of the form postgres://USER:PASSWORD@HOST/DATABASE, or mysql://….",
    "Percent-encode any / ? # or % in the password, or leave the password out.",
  );
  if (!url?.hostname || !url.username || url.hash || !/^\/[^/@]+$/.test(url.pathname)) throw error;
  try {
    return {
      engine: url.protocol.startsWith("postgres") ? "postgres" : "mysql",
      host: url.hostname.replace(/^\[|]$/g, "").toLowerCase(),
      port: url.port === "" ? undefined : Number(url.port),
      database: decodeURIComponent(url.pathname.slice(1)),
      user: decodeURIComponent(url.username),
      password: url.password === "" ? undefined : new Secret(decodeURIComponent(url.password)),
    };
  } catch {
    throw error;
  }
}
