"""Every kind of index and of index scan, and what PostgreSQL assumes about TIDs."""

import pytest
from majors import MAJOR, needs

from harness.cluster import value
from harness.tables import SMALL_STRIPES, check_tables, fill
from harness.twins import Twins

COLUMNS = "id int, k int, v text, tags int[], place point"
VALUES = "g, g % 100, 'V' || g, ARRAY[g % 7, g % 50], point(g % 60, g / 60)"
SCANS = ["seqscan", "indexscan", "indexonlyscan", "bitmapscan"]
# The index, a query that it serves, and the kinds of scan that it allows.
INDEXES = {
    "btree": ("(id)", "id BETWEEN 200 AND 2400", SCANS[1:]),
    "hash": ("USING hash (k)", "k = 7", ["indexscan", "bitmapscan"]),
    "gin": ("USING gin (tags)", "tags @> '{3}'", ["bitmapscan"]),
    "gist": ("USING gist (place) INCLUDE (id)", "place <@ box '(5,2),(30,40)'", SCANS[1:]),
    "spgist": ("USING spgist (v) INCLUDE (id)", "v ^@ 'V2'", SCANS[1:])
    if MAJOR >= 14
    else ("USING spgist (v)", "v ^@ 'V2'", ["indexscan", "bitmapscan"]),
    "partial": ("(id) WHERE k < 10", "id > 100 AND k < 10", SCANS[1:]),
    "expression": ("(lower(v))", "lower(v) > 'v25'", ["indexscan", "bitmapscan"]),
}
NODES = {"indexscan": "Index Scan", "indexonlyscan": "Index Only Scan", "bitmapscan": "Bitmap Heap Scan"}


def allow_only(twins, scan):
    allowed = {scan, "indexscan"} if scan == "indexonlyscan" else {scan}
    twins.run("; ".join(f"SET enable_{name} = {name in allowed}" for name in SCANS))


@pytest.fixture
def twins(cluster):
    with Twins.in_new_schema(cluster, SMALL_STRIPES) as twins:
        twins.run(f"CREATE TABLE t ({COLUMNS})")
        yield twins


@pytest.mark.parametrize("kind", INDEXES)
def test_index_scans(twins, layout, kind):
    definition, condition, scans = INDEXES[kind]
    query = f"SELECT id FROM t WHERE {condition}"
    fill(twins, layout, "t", 2600, VALUES)
    for change in [
        f"CREATE INDEX ON t {definition}",
        f"INSERT INTO t SELECT {VALUES} FROM generate_series(2001, 3000) g",
        "UPDATE t SET id = id + 1, k = 7 WHERE id % 13 = 0; DELETE FROM t WHERE id % 5 = 0",
        "BEGIN; UPDATE t SET k = 8; ROLLBACK",
        "VACUUM t",
    ]:
        twins.run(change)
        for scan in scans:
            allow_only(twins, scan)
            assert NODES[scan] in twins.plan(query)
            assert twins.run(query)
    check_tables(twins)


def test_ordered_scans(twins, layout):
    fill(twins, layout, "t", 2600, VALUES)
    twins.run("CREATE INDEX ON t (id); CREATE INDEX ON t USING gist (place); DELETE FROM t WHERE k = 3")
    twins.run("SET enable_sort = off; SET enable_hashjoin = off; SET enable_nestloop = off")
    twins.run(
        "SELECT id, v FROM t ORDER BY id DESC LIMIT 700",
        "SELECT id FROM t ORDER BY place <-> point(10.13, 20.37) LIMIT 5",
        "SELECT a.v, b.v FROM t a JOIN t b ON b.id = a.k + 1000",
    )


@pytest.mark.parametrize("scan", NODES)
def test_large_lossy_and_parallel_scans(twins, scan):
    twins.run("SET pgcolumnar.stripe_row_limit = 100000")
    twins.run(
        "INSERT INTO t SELECT g, g % 100 FROM generate_series(1, 300000) g", "CREATE INDEX ON t (k, id)"
    )
    twins.run("DELETE FROM t WHERE id % 1000 = 0", "VACUUM ANALYZE t", "SET work_mem = '64kB'")
    allow_only(twins, scan)
    query = "SELECT count(*), sum(id) FROM t WHERE k < 30"
    twins.run(query, "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    twins.run("SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0", query)
    assert NODES[scan] in twins.plan(query)


@needs(19)
def test_parallel_tid_range_scans(twins, db, layout):
    fill(twins, layout, "t", 9000, "g")
    query = "SELECT id FROM t WHERE ctid > '(3,7)' AND ctid <= '(30,9)'"
    expected = db.execute(query.replace("ctid", "ctid::text::tid")).fetchall()
    db.execute(
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0"
    )
    db.execute("SET enable_seqscan = off; SET pgcolumnar.enable_custom_scan = off")
    assert "Parallel Tid Range Scan" in twins.plan(query)
    assert expected and sorted(db.execute(query)) == expected


def test_brin_is_accepted_and_loses_no_row(twins, layout):
    twins.run("CREATE INDEX before ON t USING brin (k) WITH (pages_per_range = 1, autosummarize = on)")
    fill(twins, layout, "t", 2600, "g, g % 100")
    twins.run("CREATE INDEX after ON t USING brin (id) WITH (pages_per_range = 1)")
    twins.run("INSERT INTO t SELECT generate_series(1, 50000)", "VACUUM t", "SET enable_seqscan = off")
    twins.run("SELECT id FROM t WHERE id IN (2500, 49000)", "SELECT id FROM t WHERE id > 49900 OR k = 3")


def test_the_planner_takes_an_index_for_few_rows_only(db):
    db.execute("SET pgcolumnar.stripe_row_limit = 131072")
    db.execute("INSERT INTO t SELECT g, hashint4(g), g FROM generate_series(1, 300000) g")
    db.execute("CREATE INDEX ON t (id); CREATE INDEX ON t (k); ANALYZE t")

    def uses_index(query):
        return "Index" in str(db.execute(f"EXPLAIN {query}").fetchall())

    assert uses_index("SELECT * FROM t WHERE id = 150000")
    assert uses_index("SELECT * FROM t WHERE k = 42")
    assert not uses_index("SELECT max(v) FROM t WHERE k > 0")
    assert not uses_index("SELECT max(v) FROM t WHERE id > 100000")


def test_a_small_cache_changes_no_row(twins):
    twins.run("INSERT INTO t SELECT g, hashint4(g), repeat(md5(g::text), 9) FROM generate_series(1, 20000) g")
    twins.run("CREATE INDEX ON t (k)", "SET enable_sort = off")
    smallest = value(
        twins.columnar, "SELECT min_val FROM pg_settings WHERE name = 'pgcolumnar.column_cache_size'"
    )
    twins.run(f"SET pgcolumnar.column_cache_size = {smallest}", "SELECT id, k, v FROM t ORDER BY k, id")


def test_updates_do_not_bloat_an_index_between_vacuums(db):
    db.execute("INSERT INTO t SELECT g, 0 FROM generate_series(1, 2000) g; CREATE UNIQUE INDEX key ON t (id)")
    size = value(db, "SELECT pg_relation_size('key')")
    for _ in range(50):
        db.execute("UPDATE t SET k = k + 1")
    assert value(db, "SELECT pg_relation_size('key')") < 5 * size


def test_small_statements_use_few_row_numbers(db):
    for i in range(100):
        db.execute(f"INSERT INTO t SELECT generate_series(1, {600 if i % 2 else 1})")
    last_block, last_offset = db.execute(
        "SELECT max((ctid::text::point)[0]), max((ctid::text::point)[1]) FROM t"
    ).fetchone()
    assert last_offset <= 291  # MaxHeapTuplesPerPage, which bitmaps and GIN rely on
    assert last_block * 291 < 20 * value(db, "SELECT count(*) FROM t")


def test_analyze_samples_the_whole_of_a_compact_table(db):
    db.execute("SET pgcolumnar.stripe_row_limit = 131072; SET default_statistics_target = 10")
    db.execute("INSERT INTO t SELECT generate_series(1, 400000); DELETE FROM t WHERE id % 4 = 0; ANALYZE t")
    assert value(db, "SELECT reltuples FROM pg_class WHERE oid = 't'::regclass") == pytest.approx(
        3e5, rel=0.1
    )
    statistics = "FROM pg_stats WHERE schemaname = current_schema AND attname = 'id'"
    bounds = value(db, f"SELECT histogram_bounds::text::int[] {statistics}")
    assert bounds == pytest.approx(range(0, 400_001, 40_000), abs=25_000)
    assert value(db, f"SELECT correlation {statistics}") > 0.99
