"""The functions of the pgcolumnar schema, given a partitioned table."""

import pytest
from majors import MAJOR
from psycopg import errors

from harness.cluster import value
from harness.tables import check_tables

LOAD = "INSERT INTO t SELECT g % 3, hashint4(g) FROM generate_series(1, 15000) g"
LARGEST_STRIPES = "SELECT table_name::text, max(row_count) FROM pgcolumnar.stats('t') GROUP BY 1"
METHODS = """SELECT relname::text, amname::text FROM pg_partition_tree('t')
             JOIN pg_class c ON c.oid = relid JOIN pg_am a ON a.oid = relam WHERE isleaf"""


@pytest.fixture(autouse=True)
def tree(twins):
    """Two levels, a heap partition, and one whose columns have other numbers."""
    twins.run(
        """CREATE TABLE t (k int, v int) PARTITION BY LIST (k);
           CREATE TABLE near PARTITION OF t FOR VALUES IN (0);
           CREATE TABLE on_heap PARTITION OF t FOR VALUES IN (1) USING heap;
           CREATE TABLE middle PARTITION OF t FOR VALUES IN (2, 3) PARTITION BY LIST (k);
           CREATE TABLE far (gone int, v int, k int);
           ALTER TABLE far DROP gone;
           ALTER TABLE middle ATTACH PARTITION far FOR VALUES IN (2);
           CREATE INDEX ON t (v)"""
    )


def stripes_after_load(db):
    db.execute(f"TRUNCATE t; {LOAD}")
    return dict(db.execute(LARGEST_STRIPES))


def test_the_nearest_table_that_has_an_option_decides(db):
    db.execute("SET pgcolumnar.stripe_row_limit = 4000")
    for call, near, far in (
        ("set_options('t', stripe_row_limit => 3000)", 3000, 3000),
        ("set_options('middle', compression => 'lz4')", 3000, 3000),
        ("set_options('middle', stripe_row_limit => 2000)", 3000, 2000),
        ("set_options('far', stripe_row_limit => 1500)", 3000, 1500),
        ("reset_options('t')", 4000, 1500),
        ("reset_options('far')", 4000, 2000),
    ):
        db.execute(f"SELECT pgcolumnar.{call}")
        assert stripes_after_load(db) == {"near": near, "far": far}


def test_options_reach_later_partitions_and_leave_detached_ones(db):
    db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000)")
    db.execute("ALTER TABLE t DETACH PARTITION near; CREATE TABLE later PARTITION OF t DEFAULT")
    db.execute(f"{LOAD}; SELECT pgcolumnar.alter_table_set_access_method('on_heap', 'pgcolumnar')")
    assert dict(db.execute(LARGEST_STRIPES)) == {"later": 2000, "far": 2000, "on_heap": 2000}
    db.execute("INSERT INTO near TABLE later")
    assert value(db, "SELECT max(row_count) FROM pgcolumnar.stats('near')") > 2000


def test_plain_inheritance_passes_nothing_on(db):
    db.execute("CREATE TABLE parent (v int); CREATE TABLE child () INHERITS (parent)")
    db.execute("SELECT pgcolumnar.set_options('parent', stripe_row_limit => 2000)")
    db.execute("INSERT INTO child SELECT generate_series(1, 5000)")
    assert value(db, "SELECT max(row_count) FROM pgcolumnar.stats('child')") > 2000
    assert value(db, "SELECT count(*) FROM pgcolumnar.stats('parent')") == 0


def test_vacuum_sorts_or_compacts_each_partition(twins, db):
    twins.run(LOAD, "DELETE FROM t WHERE v % 10 = 0")
    db.execute("SELECT pgcolumnar.set_options('t', sort_by => '{v}')")
    db.execute("SELECT pgcolumnar.set_options('near', sort_by => '{}')")
    db.execute("SELECT pgcolumnar.vacuum('t')")
    assert value(db, "SELECT sum(deleted_row_count) FROM pgcolumnar.stats('t')") == 0
    is_sorted = "SELECT array_agg(v ORDER BY ctid) = array_agg(v ORDER BY v) FROM {}".format
    assert [value(db, is_sorted(name)) for name in ("far", "near", "on_heap")] == [True, False, False]
    check_tables(twins)


@pytest.mark.parametrize("function", ["vacuum", "verify"])
def test_maintenance_waits_only_for_columnar_partitions(twins, db, function):
    other = twins.connect().columnar
    other.execute("BEGIN; LOCK on_heap IN EXCLUSIVE MODE")
    db.execute(f"SET lock_timeout = '50ms'; SELECT pgcolumnar.{function}('t')")
    other.execute("LOCK far IN EXCLUSIVE MODE")
    with pytest.raises(errors.LockNotAvailable):
        db.execute(f"SELECT pgcolumnar.{function}('t')")


def test_verify_holds_up_no_writer_once_it_is_done(twins, db):
    db.execute("BEGIN; SELECT pgcolumnar.verify('t')")
    twins.connect().columnar.execute(f"SET lock_timeout = '1s'; {LOAD}")


def test_column_sizes_add_up_by_name(db):
    db.execute(LOAD)
    db.execute("SELECT pgcolumnar.vacuum('t')")
    sums = """SELECT column_name, sum(raw_bytes), sum(stored_bytes) FROM pgcolumnar.column_stats
              WHERE table_name IN ('near'::regclass, 'far') GROUP BY 1 ORDER BY 1"""
    found = db.execute(
        "SELECT column_name, raw_bytes, stored_bytes FROM pgcolumnar.column_sizes('t')"
    ).fetchall()
    assert found == db.execute(sums).fetchall()
    assert [raw for _, raw, _ in found] == [40_000, 40_000]


def test_conversion_reaches_every_partition_that_has_storage(twins, db):
    twins.run(LOAD)
    db.execute(
        """BEGIN; CREATE SERVER elsewhere FOREIGN DATA WRAPPER pgcolumnar_parquet;
           CREATE FOREIGN TABLE archive PARTITION OF t DEFAULT SERVER elsewhere OPTIONS (path '/absent')"""
    )
    for method in "heap", "pgcolumnar":
        db.execute("SELECT pgcolumnar.alter_table_set_access_method('t', %s)", [method])
        assert dict(db.execute(METHODS)) == dict.fromkeys(["near", "far", "on_heap"], method)
    db.execute("DROP SERVER elsewhere CASCADE; COMMIT")
    check_tables(twins)
    db.execute("SET default_table_access_method = heap; CREATE TABLE later PARTITION OF middle DEFAULT")
    assert dict(db.execute(METHODS))["later"] == ("pgcolumnar" if MAJOR >= 17 else "heap")


def test_what_a_partitioned_table_is_refused(db):
    db.execute("CREATE TABLE childless (a int) PARTITION BY LIST (a)")
    for call, error in (
        ("get_storage_id('t')", errors.WrongObjectType),
        ("set_options('t', sort_by => '{absent}')", errors.UndefinedColumn),
        ("alter_table_set_access_method('childless', 'absent')", errors.UndefinedObject),
    ):
        with pytest.raises(error):
            db.execute(f"SELECT pgcolumnar.{call}")


def test_reading_the_parent_covers_its_partitions_and_owning_it_does_not(db):
    db.execute(f"{LOAD}; GRANT SELECT ON near TO pg_monitor; SET ROLE pg_monitor")
    for call in "stats('t')", "column_sizes('t')", "set_options('t', compression => 'lz4')":
        with pytest.raises(errors.InsufficientPrivilege):
            db.execute(f"SELECT pgcolumnar.{call}")
    db.execute("RESET ROLE; ALTER TABLE t OWNER TO pg_monitor; SET ROLE pg_monitor")
    assert value(db, "SELECT sum(row_count) FROM pgcolumnar.stats('t')") == 10_000
    for call in "vacuum('t')", "verify('t')", "alter_table_set_access_method('t', 'heap')":
        with pytest.raises(errors.InsufficientPrivilege, match="must be owner"):
            db.execute(f"SELECT pgcolumnar.{call}")
