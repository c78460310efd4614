"""The functions and views of the pgcolumnar schema: what they do, and for whom."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from majors import MAJOR

from harness.cluster import value, wait_until
from harness.tables import check_tables

LOAD = "INSERT INTO t SELECT g, hashint4(g) % 1000, 'label ' || g % 7 FROM generate_series(1, 20000) g"
FOR_OWNERS = ["vacuum('t')", "verify('t')"]
FOR_READERS = ["stats('t')", "column_sizes('t')", "get_storage_id('t')"]
TOTALS = "SELECT sum(row_count), sum(deleted_row_count) FROM pgcolumnar.stats('t')"
COLUMN_STATS = "SELECT column_name, encodings, raw_bytes, stored_bytes FROM pgcolumnar.column_stats"


@pytest.fixture(autouse=True)
def table(twins):
    twins.run("CREATE TABLE t (id int PRIMARY KEY, k int, v text)", LOAD, "DELETE FROM t WHERE id % 100 = 0")


@pytest.mark.parametrize("call", ["vacuum('t')", "vacuum_full(current_schema::regnamespace)"])
def test_vacuum_compacts_fully(twins, db, call):
    assert db.execute(TOTALS).fetchall() == [(20_000, 200)]
    twins.run("CREATE TABLE on_heap () USING heap; CREATE TABLE parent (a int) PARTITION BY LIST (a)")
    db.execute(f"SELECT pgcolumnar.{call}")
    assert db.execute(TOTALS).fetchall() == [(19_800, 0)]
    assert db.execute("SELECT kind FROM pgcolumnar.stats('t')").fetchall() == [("stripe",)]
    check_tables(twins)


def test_vacuum_in_a_transaction_that_aborts_loses_nothing(twins, db):
    twins.run("BEGIN", "DELETE FROM t WHERE k < 0", "INSERT INTO t SELECT -id FROM t")
    db.execute("SELECT pgcolumnar.vacuum('t')")
    twins.run("TABLE t", "ROLLBACK")
    check_tables(twins)


@pytest.mark.parametrize("rewrite", ["SELECT pgcolumnar.vacuum('t')", "VACUUM FULL t"])
def test_sort_by(twins, db, rewrite):
    twins.run("UPDATE t SET k = NULL WHERE id % 99 = 0", "SET maintenance_work_mem = '1MB'")
    db.execute("SELECT pgcolumnar.set_options('t', sort_by => '{v,k}')")
    db.execute(rewrite)
    stored = db.execute("SELECT v, k FROM t ORDER BY ctid").fetchall()
    assert stored == twins.heap.execute("SELECT v, k FROM t ORDER BY v, k").fetchall()
    check_tables(twins)


@pytest.mark.parametrize("columns", ["{absent}", "{unordered}", "{ctid}", "{k,NULL}", "{k,v,k}"])
def test_sort_by_needs_sortable_columns(db, columns):
    db.execute("ALTER TABLE t ADD unordered json")
    with pytest.raises((psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError)):
        db.execute("SELECT pgcolumnar.set_options('t', sort_by => %s::name[])", [columns])


def test_dropping_a_sort_column_does_not_stop_a_rewrite(twins, db):
    db.execute("SELECT pgcolumnar.set_options('t', sort_by => '{v,k}')")
    twins.run("ALTER TABLE t DROP v", "VACUUM FULL t", "TABLE t")


def test_vacuum_warns_of_a_renamed_sort_column(db):
    db.execute("SELECT pgcolumnar.set_options('t', sort_by => '{k}'); ALTER TABLE t RENAME k TO renamed")
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.execute("SELECT pgcolumnar.vacuum('t')")
    assert warnings == ['cannot sort table "t" by column "k", which no longer exists']
    assert db.execute(TOTALS).fetchall() == [(19_800, 0)]


def test_column_stats(db):
    db.execute("SELECT pgcolumnar.vacuum('t')")
    columns = {name: rest for name, *rest in db.execute(f"{COLUMN_STATS} WHERE table_name = 't'::regclass")}
    assert {name: raw for name, (_, raw, _) in columns.items()} == {"id": 79_200, "k": 79_200, "v": 138_600}
    assert all(encodings and 0 < stored < raw for encodings, raw, stored in columns.values())


def test_the_storage_id_changes_with_the_file(db):
    ids = []
    for sql in "SELECT", "VACUUM t", "VACUUM FULL t", f"TRUNCATE t; {LOAD}":
        db.execute(sql)
        ids.append(value(db, "SELECT pgcolumnar.get_storage_id('t')"))
    assert ids[0] == ids[1] and len(set(ids)) == 3


@pytest.mark.parametrize(
    ("grant", "allowed"),
    [
        ("SELECT", []),
        ("GRANT SELECT (id) ON t TO pg_monitor", []),
        ("GRANT ALL ON t TO pg_monitor; ALTER TABLE t ENABLE ROW LEVEL SECURITY", []),
        ("GRANT SELECT ON t TO pg_monitor", FOR_READERS),
        ("ALTER TABLE t OWNER TO pg_monitor", FOR_READERS + FOR_OWNERS),
    ],
)
def test_privileges(db, grant, allowed):
    db.execute(f"{grant}; SET ROLE pg_monitor")
    for call in FOR_READERS + FOR_OWNERS:
        if call in allowed:
            db.execute(f"SELECT pgcolumnar.{call}")
        else:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(f"SELECT pgcolumnar.{call}")
    assert bool(db.execute(f"{COLUMN_STATS} WHERE table_name = 't'::regclass").fetchall()) == bool(allowed)


@pytest.mark.parametrize("call", FOR_READERS + FOR_OWNERS)
def test_other_relations_are_refused(db, call):
    db.execute("CREATE VIEW a_view AS TABLE t; CREATE SEQUENCE a_sequence; CREATE TYPE a_type AS (a int)")
    for name in "a_view", "a_sequence", "a_type", "t_pkey", "pg_class":
        with pytest.raises(psycopg.errors.WrongObjectType):
            db.execute(f"SELECT pgcolumnar.{call}".replace("'t'", f"'{name}'"))
    with pytest.raises(psycopg.errors.UndefinedTable):
        db.execute(f"SELECT pgcolumnar.{call}".replace("'t'", "1"))


@pytest.mark.parametrize("function", ["set_options", "reset_options", "vacuum", "vacuum_full", "verify"])
def test_a_command_refuses_null(db, function):
    with pytest.raises(psycopg.errors.NullValueNotAllowed):
        db.execute(f"SELECT pgcolumnar.{function}(NULL)")


@pytest.mark.parametrize(
    "call", ["set_options('t', compression => 'lz4')", "reset_options('t')", "vacuum('t')"]
)
def test_a_read_only_transaction_changes_nothing(db, call):
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        db.execute(f"BEGIN READ ONLY; SELECT pgcolumnar.{call}")


def run_behind(twins, change, sql):
    """The outcome of `sql`, which has waited for the transaction that makes `change`."""
    db, waiter = twins.columnar, twins.connect().columnar
    pid = waiter.info.backend_pid
    with ThreadPoolExecutor(1) as pool, db.transaction():
        db.execute(change)
        call = pool.submit(waiter.execute, sql)
        wait_until(lambda: value(db, "SELECT pg_blocking_pids(%s)", pid), "the call waits")
    return call


def test_a_command_notices_that_its_table_was_dropped_during_the_wait(twins):
    call = run_behind(twins, "DROP TABLE t", "SELECT pgcolumnar.vacuum('t')")
    assert isinstance(call.exception(), psycopg.errors.UndefinedTable)


def test_a_reader_notices_row_security_that_began_during_the_wait(twins, db):
    db.execute("GRANT SELECT ON t TO pg_monitor")
    call = run_behind(twins, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", f"SET ROLE pg_monitor; {TOTALS}")
    assert isinstance(call.exception(), psycopg.errors.InsufficientPrivilege)


def test_column_stats_passes_over_a_table_that_is_being_dropped(twins):
    own = f"{COLUMN_STATS} WHERE table_name = 't'::regclass"
    assert run_behind(twins, "DROP TABLE t", own).result().fetchall() == []


def test_readers_keep_no_lock(db):
    db.execute(f"BEGIN; {COLUMN_STATS} WHERE table_name = 't'::regclass; {TOTALS}")
    assert value(db, "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass") == 0


def test_odd_names_in_a_database_that_is_not_utf8(cluster):
    cluster.execute("CREATE DATABASE odd_names TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    table, column = '"Café ""x""; --"', "Größe, '%s'"
    with cluster.connect("odd_names") as db:
        db.execute("CREATE EXTENSION pgcolumnar")
        db.execute(f'CREATE TABLE {table} AS SELECT -g AS "{column}" FROM generate_series(1, 2000) g')
        with pytest.raises(psycopg.errors.WrongObjectType, match="is not a columnar table"):
            db.execute("SELECT pgcolumnar.verify(%s)", [table])
        db.execute("SELECT pgcolumnar.alter_table_set_access_method(%s, 'pgcolumnar')", [table])
        db.execute("SELECT pgcolumnar.set_options(%s, sort_by => %s)", [table, [column]])
        db.execute("SELECT pgcolumnar.vacuum_full()")
        assert value(db, f"TABLE {table} LIMIT 1") == -2000
        assert value(db, "SELECT column_name FROM pgcolumnar.column_stats") == column


def test_vacuum_full_leaves_the_search_path_to_vacuum(db):
    """Before 17, maintenance runs with the session's search_path, and functions may rely on that."""
    path = "pg_catalog, pg_temp" if MAJOR >= 17 else value(db, "SHOW search_path")
    db.execute(
        f"""CREATE FUNCTION on_path(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
                ASSERT current_setting('search_path') = '{path}'; RETURN $1;
            END $$;
            CREATE INDEX ON t (on_path(id)); SELECT pgcolumnar.set_options('t', sort_by => '{{k}}')"""
    )
    db.execute("SELECT pgcolumnar.vacuum_full(current_schema::regnamespace)")
    assert db.execute(TOTALS).fetchall() == [(19_800, 0)]


def test_objects_on_the_search_path_do_not_replace_the_catalogs(twins, db):
    db.execute(
        f"""CREATE FUNCTION shadow(oid, oid) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'called'; END $$;
            CREATE OPERATOR = (FUNCTION = shadow, LEFTARG = oid, RIGHTARG = oid);
            CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_am (); CREATE TEMP TABLE options ();
            SET search_path = {twins.schema}, pg_catalog"""
    )
    db.execute("SELECT pgcolumnar.set_options('t', sort_by => '{k}'), pgcolumnar.reset_options('t')")
    db.execute(f"SELECT pgcolumnar.vacuum_full('{twins.schema}'), pgcolumnar.verify('t')")
    assert db.execute(TOTALS).fetchall() == [(19_800, 0)]
    assert db.execute(f"{COLUMN_STATS} WHERE table_name::text = 't'").fetchall()


@pytest.mark.parametrize("rewrite", ["", "SELECT pgcolumnar.set_options('t', sort_by => '{k}');"])
def test_vacuum_runs_index_expressions_as_the_owner(db, rewrite):
    db.execute(
        f"""CREATE FUNCTION as_owner(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
                ASSERT current_user = 'pg_monitor'; RETURN $1;
            END $$;
            ALTER TABLE t OWNER TO pg_monitor; CREATE INDEX ON t (as_owner(id));
            CREATE INDEX ON t USING brin (as_owner(k)) WITH (pages_per_range = 1); {rewrite}"""
    )
    db.execute("SELECT pgcolumnar.vacuum('t')")
    assert db.execute(TOTALS).fetchall() == [(19_800, 0)]
