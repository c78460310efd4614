"""A Parquet foreign table must answer as a heap table of the same rows does, and skip what it can."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from native import COLUMNS, ROW_COUNT, nodes, run_native, steps
from psycopg import errors

from harness.cluster import value
from harness.files import create_foreign_table, server_folder

QUERIES = [
    (
        "aggregate",
        "SELECT count(*), count(amount), sum(big), min(day), max(moment), sum(price), sum(exact) FROM events",
    ),
    ("aggregate", "SELECT city, code, count(*), max(token), avg(price) FROM events WHERE flag GROUP BY 1, 2"),
    ("aggregate", "SELECT count(DISTINCT token) FROM events WHERE token LIKE '%ab%' AND city <> 'city 3'"),
    ("aggregate", "SELECT tags, count(*) FROM events WHERE id < 9000 GROUP BY tags, kind"),
    ("aggregate", "SELECT a.city, count(*) FROM events a JOIN events b ON a.id = b.amount GROUP BY 1"),
    ("top_n", "SELECT id, token, price, city FROM events WHERE kind = 3 ORDER BY amount DESC, id LIMIT 7"),
    ("top_n", "SELECT id, tags FROM events ORDER BY ratio DESC, id LIMIT 70"),
    ("scan", "SELECT * FROM events WHERE id % 1000 < 3"),
    ("scan", "SELECT e, tableoid::regclass FROM events e WHERE id + 0 * random() < 3"),
    ("scan", "SELECT g, (SELECT max(token) FROM events WHERE id = g * 5000) FROM generate_series(0, 5) g"),
    ("scan", "SELECT (SELECT token FROM events WHERE id = g * 99 LIMIT 1) FROM generate_series(0, 99) g"),
]
CONDITIONS = [
    *(f"id {operator} {bound}" for operator in ("<", "<=", "=", ">=", ">", "<>") for bound in (5000, 5001)),
    "id IN (1, 24000) OR amount IS NULL",
    "NOT (id BETWEEN 4000 AND 21000)",
    "amount >= 0",
    "ratio > 100",
    "ratio <= 100",
    "ratio = 'NaN'",
    "ratio <> 'NaN'",
    "level <= 0",
    "price > 139.425",
    "exact < 0.4",
    "city > 'city 8'",
    "city LIKE 'city 1%'",
    "token < '01' COLLATE \"C\"",
    "code = 'c1'",
    "day = '2020-03-01'",
    "moment < '2020-01-05'",
]


@pytest.fixture(scope="module", params=["pgcolumnar", "pyarrow"])
def events(module_twins, request):
    twins, db = module_twins, module_twins.columnar
    with server_folder() as folder:
        twins.run(
            "DROP TABLE IF EXISTS rows",
            f"CREATE TABLE rows AS SELECT {COLUMNS} FROM generate_series(1, {ROW_COUNT}) i",
        )
        db.execute(f"SELECT pgcolumnar.export_parquet('rows', '{folder}/a.parquet', 5000)")
        if request.param == "pyarrow":
            table = pq.read_table(path := folder / "a.parquet")
            pq.write_table(
                table, path, 5000, data_page_size=3000, write_batch_size=333, dictionary_pagesize_limit=9000
            )
        described = "string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)"
        columns = value(
            db, f"SELECT {described} FROM pg_attribute WHERE attrelid = 'rows'::regclass AND attnum > 0"
        )
        db.execute("DROP FOREIGN TABLE IF EXISTS events")
        create_foreign_table(db, "events", folder, columns)
        twins.heap.execute("CREATE TABLE IF NOT EXISTS events AS TABLE rows")
        yield twins


def counters(twins, sql):
    [scan] = steps(twins, sql, "scan", "ANALYZE")
    return scan


def test_queries_are_native_and_agree_with_heap(events):
    for kind, sql in QUERIES:
        run_native(events, "scan" if "tags, count" in sql else kind, sql)
    assert "ColumnarHashJoin" in events.plan(QUERIES[4][1])


def test_skipping_changes_no_answer(events):
    for condition in CONDITIONS:
        events.run(f"SELECT count(*), sum(id) FROM events WHERE {condition}")


def test_row_groups_and_columns_are_skipped(events):
    scan = counters(events, "SELECT sum(kind) FROM events WHERE id BETWEEN 5001 AND 10001")
    assert (scan["Row Groups Read"], scan["Row Groups Skipped by Min/Max"]) == (2, 3)
    assert (
        scan["Column Bytes"] * 5 < counters(events, "SELECT * FROM events WHERE id <= 10000")["Column Bytes"]
    )


def test_foreign_scan(events):
    for sql in "SELECT id, tags FROM events WHERE id < 5 FOR UPDATE", "SELECT count(ctid::text) FROM events":
        assert "Foreign Scan" in events.plan(sql)
        events.run(sql)
    events.run("BEGIN", "DECLARE c SCROLL CURSOR FOR SELECT id FROM events", "MOVE 9000 c", "FETCH -2 c")
    events.run(
        "SET LOCAL pgcolumnar.enable_custom_scan = off",
        *(sql for _, sql in QUERIES[1:3] + QUERIES[-3:]),
        "ROLLBACK",
    )


def test_a_correlated_subquery_reads_the_files_once(events):
    sql = "SELECT count(*) FROM events a WHERE amount > (SELECT avg(amount) FROM events WHERE kind = a.kind)"
    assert {scan["Actual Loops"] for scan in steps(events, sql, "scan", "ANALYZE")} == {1}
    events.run(sql + " AND id < 20")


def test_estimates(events):
    assert nodes(events, "TABLE events", "COSTS")[0]["Plan Rows"] == ROW_COUNT
    events.columnar.execute("ANALYZE events")
    assert nodes(events, "SELECT FROM events WHERE kind = 1", "COSTS")[0]["Plan Rows"] == 3429


def test_slices_share_pages(db, folder):
    numbers = range(300_000)
    table = pa.table({"n": numbers, "text": [None if n % 3 else str(n) for n in numbers]})
    pq.write_table(table, folder / "a.parquet", data_page_size=1 << 30, max_rows_per_page=110_000)
    create_foreign_table(db, "f", folder)
    query = "SELECT count(*), sum(n) FROM f WHERE n % 7 = 0 AND text = n::text"
    assert db.execute(query).fetchone() == (len(numbers[::21]), sum(numbers[::21]))


@pytest.mark.parametrize(("kind", "length"), [("text", 500_000), ("char(500000)", 1)])
def test_long_values_are_decoded_a_few_at_a_time(twins, folder, kind, length):
    table = pa.table({"v": pa.chunked_array([pa.array(["x" * length])] * 1000)})
    pq.write_table(table, folder / "a.parquet", use_dictionary=False, write_batch_size=1, compression="zstd")
    db = twins.connect().columnar
    create_foreign_table(db, "f", folder, f"v {kind}")
    db.execute("SET pgcolumnar.max_threads = 1")
    assert value(db, "SELECT sum(octet_length(v)) FROM f") == 500_000_000
    peak_kb = value(db, r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\s*(\d+)')::int")
    assert peak_kb < 300_000


def test_unsigned_bounds(db, folder):
    pq.write_table(
        pa.table({"a": pa.array([1, 2**32 - 1], pa.uint32()), "b": pa.array([1, 2**64 - 1], pa.uint64())}),
        folder / "a",
    )
    create_foreign_table(db, "f", folder)
    for condition in "a > 5", "a < 5", "b > 5", "b < 5":
        assert value(db, f"SELECT count(*) FROM f WHERE {condition}") == 1


def test_folders_are_skipped_unopened(twins, folder):
    db = twins.columnar
    for year, city in (2023, "Oslo"), (2024, "Oslo"), (2024, "Rome"):
        (path := folder / f"year={year}/city={city}").mkdir(parents=True)
        pq.write_table(pa.table({"n": [year]}), path / "0.parquet")
    create_foreign_table(db, "f", folder)
    (folder / "year=2023/city=Oslo/0.parquet").write_text("damaged")
    sql = "SELECT sum(n) FROM f WHERE year > 2023 AND lower(city) = 'oslo'"
    assert value(db, sql) == 2024
    assert counters(twins, sql)["Files Skipped by Folder"] == 2
    assert value(db, "SELECT count(*) FROM f WHERE year = (SELECT 2024)") == 2
    with pytest.raises(errors.BadCopyFileFormat, match="year=2023"):
        db.execute("TABLE f")


def test_as_a_partition(db, folder):
    pq.write_table(pa.table({"n": [1, 2]}), folder / "a.parquet")
    create_foreign_table(db, "archive", folder)
    db.execute(
        """CREATE TABLE t (n bigint) PARTITION BY RANGE (n);
           ALTER TABLE t ATTACH PARTITION archive FOR VALUES FROM (0) TO (10);
           CREATE TABLE recent PARTITION OF t DEFAULT;
           INSERT INTO t SELECT generate_series(10, 5000)"""
    )
    assert value(db, "SELECT count(*) FROM t WHERE n % 2 = 0") == 2497
    assert db.execute("DELETE FROM recent USING archive WHERE recent.n = 10 * archive.n").rowcount == 2


def test_options_are_checked(db, folder):
    create_foreign_table(db, "f", folder / "missing", "n int")
    with pytest.raises(errors.UndefinedFile):
        db.execute("TABLE f")
    for options in "ADD filename 'a'", "DROP path":
        with pytest.raises(errors.OperationalError, match="option"):
            db.execute(f"ALTER FOREIGN TABLE f OPTIONS ({options})")
    with pytest.raises(errors.FdwInvalidOptionName):
        db.execute("ALTER SERVER parquet OPTIONS (path '/')")
