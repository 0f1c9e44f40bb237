import type { Engine } from "../../../channels/sql/types.ts";

/** Returns the statements that create a narrow role on `database`. */
export function formatGrants(engine: Engine, database: string): string {
  const quote = engine === "mysql" ? "`" : '"';
  const name = quote + database.replaceAll(quote, quote + quote) + quote;
  const lines =
    engine === "mysql"
      ? [
          "CREATE USER agent IDENTIFIED BY 'A LONG RANDOM PASSWORD';",
          `GRANT SELECT, SHOW VIEW ON ${name}.* TO agent;`,
          `-- For changes: GRANT INSERT, UPDATE, DELETE ON ${name}.TABLE TO agent;`,
        ]
      : [
          "CREATE ROLE agent LOGIN PASSWORD 'A LONG RANDOM PASSWORD';",
          `GRANT CONNECT ON DATABASE ${name} TO agent;`,
          "GRANT USAGE ON SCHEMA public TO agent;",
          "GRANT SELECT ON ALL TABLES IN SCHEMA public TO agent;",
          "-- For changes: GRANT INSERT, UPDATE, DELETE ON TABLE name TO agent;",
        ];
  return ["The database role is the real boundary. To create a narrow one:", ...lines].join("\n  ");
}
