"""pgcolumnar.alter_table_set_access_method, which has its own rewrite where ALTER TABLE cannot convert."""

import pytest
from psycopg import errors

from harness.cluster import value
from harness.tables import check_tables, fill

LONG_TEXT = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)"


def convert(db, method, table="t"):
    db.execute("SELECT pgcolumnar.alter_table_set_access_method(%s, %s)", [table, method])
    assert method_of(db, table) == method


def method_of(db, table="t"):
    return value(
        db, "SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = %s::regclass", table
    )


@pytest.fixture(autouse=True)
def table(twins):
    twins.run("CREATE TABLE t (id int PRIMARY KEY, gone text, k int CHECK (k < 10), v text)")


def test_rows_and_everything_that_refers_to_the_table_stay(twins, db, layout):
    fill(twins, layout, "t", 1000, f"g, 'x', g % 10, CASE WHEN g % 400 = 0 THEN {LONG_TEXT} END")
    twins.run("""
        ALTER TABLE t DROP gone, ADD later int DEFAULT 5, ADD twice int GENERATED ALWAYS AS (2 * k) STORED;
        ALTER TABLE t ADD missing text DEFAULT 'fast';
        DELETE FROM t WHERE k = 1;
        CREATE INDEX ON t (md5(v)) WHERE k = 0;
        CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE);
        INSERT INTO child VALUES (2), (3), (4);
        CREATE VIEW a_view AS SELECT k, count(*) FROM t GROUP BY k;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE 'fired'; RETURN NEW; END $$;
        CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
        GRANT SELECT ON t TO pg_monitor""")
    for number, method in enumerate(["heap", "heap", "pgcolumnar"], 2):
        convert(db, method)
        twins.run("TABLE t", "TABLE a_view", f"DELETE FROM t WHERE id = {number}", "TABLE child")
        twins.run("SET ROLE pg_monitor", "SELECT count(*) FROM t", "RESET ROLE")
        assert twins.compare(f"INSERT INTO t VALUES (-{number})").notices == ["fired"]
        twins.fails("INSERT INTO t VALUES (5)", "23505")
        twins.fails("UPDATE t SET k = 10 WHERE id = 5", "23514")
        twins.fails("INSERT INTO child VALUES (1)", "23503")
        check_tables(twins)


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK", "ROLLBACK TO converting; COMMIT"])
def test_a_conversion_is_part_of_its_transaction(twins, db, ending):
    twins.run("BEGIN", "INSERT INTO t SELECT generate_series(1, 3000)", "SAVEPOINT converting")
    for number, method in enumerate(["heap", "pgcolumnar", "heap"]):
        twins.run(f"DELETE FROM t WHERE id % 7 = {number}")
        convert(db, method)
    twins.run(ending)
    assert method_of(db) == ("heap" if ending == "COMMIT" else "pgcolumnar")
    check_tables(twins)


@pytest.mark.parametrize("kind", ["UNLOGGED TABLE", "TEMPORARY TABLE", "MATERIALIZED VIEW"])
def test_other_kinds_of_table(twins, db, kind):
    name = '"Odd ""name; --"'
    twins.run(f"CREATE {kind} {name} AS SELECT generate_series(1, 2000) AS id")
    for method in "heap", "pgcolumnar":
        convert(db, method, name)
        twins.run(f"TABLE {name}")


def test_only_a_columnar_table_depends_on_the_extension(db):
    count = "SELECT count(*) FROM pg_depend WHERE objid = 't'::regclass AND refclassid = 'pg_am'::regclass"
    for method, expected in ("heap", 0), ("pgcolumnar", 1):
        convert(db, method)
        assert value(db, count) == expected


def test_a_conversion_obeys_the_options(db):
    db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 1000)")
    convert(db, "heap")
    db.execute("INSERT INTO t SELECT generate_series(1, 3000)")
    convert(db, "pgcolumnar")
    assert db.execute("SELECT row_count FROM pgcolumnar.stats('t')").fetchall() == [(1000,)] * 3


@pytest.mark.parametrize(
    ("preparation", "name", "method", "error"),
    [
        ("SELECT", "t", "absent", errors.UndefinedObject),
        ("SELECT", "t", "heap; DROP TABLE t", errors.UndefinedObject),
        ("SELECT", "t", "btree", errors.ObjectNotInPrerequisiteState),
        ("SELECT", "t", None, errors.NullValueNotAllowed),
        ("SELECT", None, "heap", errors.NullValueNotAllowed),
        ("SELECT", "t_pkey", "heap", errors.WrongObjectType),
        ("SELECT", "pg_description", "pgcolumnar", errors.InsufficientPrivilege),
        ("CREATE VIEW v AS TABLE t", "v", "heap", errors.WrongObjectType),
        ("GRANT ALL ON t TO pg_monitor; SET ROLE pg_monitor", "t", "heap", errors.InsufficientPrivilege),
        ("SET default_transaction_read_only = on", "t", "heap", errors.ReadOnlySqlTransaction),
        ("ALTER TABLE t SET (user_catalog_table)", "t", "heap", errors.FeatureNotSupported),
        ("BEGIN; DECLARE c CURSOR FOR TABLE t", "t", "heap", errors.ObjectInUse),
    ],
)
def test_a_refusal_changes_nothing(db, preparation, name, method, error):
    db.execute(preparation)
    with pytest.raises(error):
        convert(db, method, name)
    db.execute("ROLLBACK")
    assert method_of(db) == "pgcolumnar"


def test_a_row_that_heap_cannot_hold_stops_the_conversion(db):
    db.execute(f"CREATE TABLE wide ({', '.join(f'c{i} bigint DEFAULT 1' for i in range(1200))})")
    db.execute("INSERT INTO wide DEFAULT VALUES")
    with pytest.raises(errors.ProgramLimitExceeded, match="row is too big"):
        convert(db, "heap", "wide")
    assert (method_of(db, "wide"), value(db, "SELECT c1199 FROM wide")) == ("pgcolumnar", 1)
