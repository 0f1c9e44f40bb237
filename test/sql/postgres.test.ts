import { describe, expect, test } from "vitest";
import { waitUntil } from "../support/sealpost.ts";
import { useDatabase } from "./fixture.ts";
import { hasServer } from "./servers.ts";

/** The server logs each call of `side_effect`, even if its transaction rolls back. */
const SETUP = `
  CREATE TABLE items (id int PRIMARY KEY);
  CREATE TABLE parts (item_id int REFERENCES items ON DELETE CASCADE);
  INSERT INTO items VALUES (1), (2), (3);
  INSERT INTO parts SELECT 1 FROM generate_series(1, 5);
  CREATE FUNCTION side_effect(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'side effect'; RETURN 1; END $$;
  CREATE FUNCTION compare(int, int) RETURNS int LANGUAGE sql AS 'SELECT side_effect(1)';
  CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = compare);
  CREATE AGGREGATE total(int) (SFUNC = compare, STYPE = int);
  CREATE DOMAIN checked AS int CHECK (side_effect(VALUE) = 1);
  CREATE TYPE wrapper AS (value int);
  CREATE FUNCTION to_wrapper(int) RETURNS wrapper LANGUAGE sql AS 'SELECT side_effect(1)';
  CREATE CAST (int AS wrapper) WITH FUNCTION to_wrapper AS IMPLICIT;
  CREATE FUNCTION unwrap(wrapper) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
  CREATE FUNCTION with_default(int = side_effect(1)) RETURNS int STABLE LANGUAGE sql AS 'SELECT $1';
  CREATE VIEW inner_view AS SELECT pg_advisory_lock(1)::text;
  CREATE VIEW outer_view AS TABLE inner_view;
  CREATE TABLE guarded AS SELECT 1 AS id;
  ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE POLICY policy ON guarded USING (side_effect(id) = 1);
  CREATE FUNCTION delete_items() RETURNS void LANGUAGE sql AS 'DELETE FROM items';
  CREATE FUNCTION stable_delete() RETURNS void STABLE LANGUAGE plpgsql AS 'BEGIN PERFORM delete_items(); END';
  CREATE FUNCTION stable_lock() RETURNS void STABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_lock(7); END';
  CREATE FUNCTION stable_reset() RETURNS void STABLE LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_config('transaction_read_only', NULL, false); PERFORM delete_items(); END $$;
  CREATE FUNCTION change_role() RETURNS void LANGUAGE sql AS 'ALTER ROLE CURRENT_USER SET jit = off';
  CREATE TABLE countdown (remaining int);
  CREATE FUNCTION count_down() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    SET CONSTRAINTS ALL DEFERRED;
    IF NEW.remaining > 0 THEN INSERT INTO public.countdown VALUES (NEW.remaining - 1); RETURN NULL; END IF;
    PERFORM public.change_role(); RETURN NULL; END $$;
  CREATE CONSTRAINT TRIGGER count_down AFTER INSERT ON countdown INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION count_down();
  CREATE TABLE slow_commit (id int);
  ALTER DATABASE shop SET standard_conforming_strings = off;
  ALTER DATABASE shop SET extra_float_digits = 0`;
const operations = {
  grant_items: {
    summary: "Publish the items",
    connection: "db-read-test",
    approval: "session",
    query: { sql: "GRANT SELECT ON parts TO PUBLIC", write: true },
  },
};

for (const name of ["postgres-15", "postgres-18"] as const) {
  describe.runIf(hasServer(name))(name, () => {
    const fixture = useDatabase(name, SETUP, { operations });
    const { query, write, countRows } = fixture;

    test.each([
      "WITH d AS (DELETE FROM items RETURNING *) SELECT * FROM d",
      "SELECT * INTO copied FROM items",
      "EXPLAIN ANALYZE DELETE FROM items",
      "SELECT pg_advisory_lock(1)",
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity",
      "SELECT (pid).pg_terminate_backend FROM pg_stat_activity",
      'SELECT U&"side\\005feffect"(1)',
      "SELECT set_config('transaction_read_only', 'off', false)",
      "SELECT set_config('work_mem', '1GB', false)",
      "SELECT query_to_xml('SELECT side_effect(1)', false, false, '')",
      "SELECT table_to_xml('guarded', false, false, '')",
      "SELECT 1 ### 2",
      "SELECT total(id) FROM items",
      "SELECT 1::checked",
      "SELECT checked(1)",
      ...(name === "postgres-18" ? ["SELECT pg_input_is_valid('1', 'checked')"] : []),
      "SELECT domain_in('1', 'checked'::regtype, -1) IS NULL",
      "SELECT 1::wrapper",
      "SELECT unwrap(1)",
      "SELECT with_default()",
      "SELECT * FROM outer_view",
      "SELECT * FROM guarded",
      "COPY items TO '/dev/null'",
    ])("refuses the disguised write %s", async (sql) => {
      expect(await query(sql)).toMatchObject({ outcome: "refused", code: "out_of_scope" });
      expect(fixture.database.getLog()).not.toContain("LOG:  side effect");
      expect(await countRows("items")).toBe(3);
    });

    test("keeps no write of a function that is wrongly declared stable", async () => {
      expect(JSON.stringify(await query("SELECT stable_delete()"))).toContain("SQLSTATE 25006");
      await query("SELECT stable_reset()");
      expect(await countRows("items")).toBe(3);
    });

    test("releases an advisory lock that a read has taken", async () => {
      expect(await query("SELECT stable_lock()")).toMatchObject({ exit_code: 0 });
      expect(await countRows("pg_locks WHERE locktype = 'advisory'")).toBe(0);
    });

    test("parses strings and prints floats as usual, whatever the database's settings", async () => {
      const { rows } = await query("SELECT 'a\\', ', side_effect(1) --', 0.1::float8 + 0.2");
      expect(rows).toEqual([["a\\", ", side_effect(1) --", 0.30000000000000004]]);
    });

    test("reads statistics, sizes and the tables that describe suggests", async () => {
      const { connections } = JSON.parse((await fixture.call("describe")).body);
      const listTables = connections[0].usage.find((line) => line.startsWith("List tables: ")).slice(13);
      expect((await query(listTables)).rows).toContainEqual(["public", "items"]);
      const sql =
        "SELECT pg_total_relation_size('items'), random(), now() FROM pg_stat_activity, pg_locks, pg_stat_user_tables LIMIT 1";
      expect(await query(sql)).toMatchObject({ exit_code: 0 });
    });

    test.each([
      "DELETE FROM items WHERE id = 1",
      "WITH d AS (DELETE FROM items RETURNING *) SELECT count(*) FROM d",
      "SELECT delete_items()",
      "DO $$ BEGIN DELETE FROM items; END $$",
    ])("counts the rows that the command tag of %s omits", async (sql) => {
      const result = await write(sql, { max_affected_rows: 2 });
      expect(JSON.stringify(result)).toContain("It was rolled back");
      expect(await countRows("items")).toBe(3);
    });

    test.each(["ALTER ROLE CURRENT_USER PASSWORD ''chosen''", "GRANT SELECT ON items TO PUBLIC"])(
      "rolls back %s inside DO",
      async (statement) => {
        const result = await write(`DO $$ BEGIN EXECUTE '${statement}'; END $$`);
        expect(JSON.stringify(result)).toMatch(/changes a role, a password or a privilege.*rolled back/);
        expect(await countRows("pg_class WHERE relname = 'items' AND relacl IS NULL")).toBe(1);
      },
    );

    test("refuses a change of a setting through pg_settings", async () => {
      const sql = "UPDATE pg_settings SET setting = 'off' WHERE name = 'standard_conforming_strings'";
      expect(await write(sql)).toMatchObject({ outcome: "refused", code: "out_of_scope" });
    });

    test("binds a boolean and a long decimal exactly", async () => {
      const params = "[true, 1234567890.12345678901, 1.0]";
      const { rows } = await query("SELECT $1::jsonb, $2::numeric, $3::int", { params });
      expect(rows).toEqual([["true", "1234567890.12345678901", 1]]);
    });

    test.each([
      ["a holdable cursor", "EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT change_role()'"],
      ["a trigger that defers itself", "INSERT INTO countdown VALUES (3)"],
    ])("keeps no role change that %s postpones until the commit", async (_title, statement) => {
      await fixture.database.query("ALTER ROLE shop_owner RESET ALL");
      expect(await write(`DO $$ BEGIN ${statement}; END $$`)).toMatchObject({ outcome: "done" });
      expect(await countRows("pg_roles WHERE rolconfig IS NOT NULL")).toBe(0);
    });

    test("changes a privilege only through an operation", async () => {
      expect(await write("ALTER TABLE guarded DISABLE ROW LEVEL SECURITY")).toMatchObject({ code: "out_of_scope" });
      expect(await fixture.call("run_operation", { operation: "grant_items" })).toMatchObject({ exit_code: 0 });
    });

    test("returns the rows of a write after it commits", async () => {
      expect((await write("UPDATE items SET id = id WHERE id = 2 RETURNING id")).rows).toEqual([[2]]);
    });

    test("runs a statement that cannot be in a transaction", async () => {
      expect(await write("CREATE INDEX CONCURRENTLY ON parts (item_id)")).toMatchObject({ exit_code: 0 });
    });

    test("reports an unknown outcome for a commit that is cut off", async () => {
      // With a synchronous standby that does not exist, COMMIT waits after it has committed locally.
      const setStandby = async (value) => {
        await fixture.database.query(`ALTER SYSTEM SET synchronous_standby_names = '${value}'`);
        await fixture.database.query("SELECT pg_reload_conf(), pg_sleep(0.5)");
      };
      await setStandby("absent");
      const pending = write("INSERT INTO slow_commit VALUES (1)");
      const waiters = "pg_stat_activity WHERE wait_event = 'SyncRep'";
      await waitUntil(async () => (await countRows(waiters)) === 1);
      await fixture.database.query(`SELECT pg_terminate_backend(pid) FROM ${waiters}`);
      expect(await pending).toMatchObject({
        code: "outcome_unknown",
        hint: expect.stringContaining("may have been committed"),
      });
      await setStandby("");
      expect(await countRows("slow_commit")).toBe(1);
    });
  });
}
