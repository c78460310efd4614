"""Exports: pyarrow and DuckDB must read them back to the table's values, and so must an import."""

import threading

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from loopback import create_asynchronous_server
from majors import needs
from psycopg import errors

from harness.cluster import value, wait_until
from harness.files import create_foreign_table, fetch, rows_of
from harness.tables import SMALL_STRIPES, fill

COMMON = {
    "id int NOT NULL": "g",
    "flag bool": "nullif(g % 3, 1) = 0",
    "small smallint": "g % 5 - 2",
    "big bigint": "nullif(g % 9, 0) * 1000000007::bigint * g",
    "ratio float8": "CASE g % 50 WHEN 0 THEN 'NaN' WHEN 1 THEN NULL ELSE g / 7.0::float8 END",
    "level real": "g % 4 / 3.0",
    "price numeric(9,2)": "nullif(g % 100, 3) / -7.0",
    "wide numeric(30,10)": "nullif(g % 10, 3) * 1e18 / -7",
    "free numeric": "round(g / 8.0, g % 4)",
    "day date": "date '1969-12-25' + nullif(g % 400, 5)",
    "clock time": "time '00:00' + g * interval '1.000001 s'",
    "moment timestamp": "timestamp '1999-12-31' + g * interval '1 h 1 us'",
    "city text": "nullif('žďár ' || g % 7, 'žďár 3')",
    "token varchar(200)": "repeat(md5(g::text), g % 5)",
    "code char(3)": "g % 11",
    "raw bytea": "CASE WHEN g % 4 > 0 THEN int4send(g) END",
    "key uuid": "md5(nullif(g % 6, 0)::text)::uuid",
    "numbers int[]": "CASE g % 4 WHEN 0 THEN NULL WHEN 1 THEN '{}' ELSE ARRAY[g, NULL, 2] END",
}
OTHERS = {
    "instant timestamptz": "timestamptz '2020-06-01 00:00+02' + g * interval '1 min'",
    "span interval": "nullif(g % 5, 0) * interval '1 month 2 days 3.004 s'",
    "odd interval": "g * interval '-1 day 1 us'",
    "coarse interval hour": "g * interval '-1 hour'",
    "huge numeric": "CASE g % 3 WHEN 0 THEN 'NaN' ELSE 10::numeric ^ 60 + g END",
    "document jsonb": "CASE WHEN g % 3 > 0 THEN jsonb_build_object('a', g) END",
    "address inet": "'10.0.0.0'::inet + g",
    "spots spot[]": "CASE WHEN g % 5 > 0 THEN ARRAY[NULL, (g, ARRAY['a\"', NULL]), '(,)']::spot[] END",
}


def create(twins, layout, columns, row_count=4500):
    twins.run(*(f"SET {name} = {limit}" for name, limit in SMALL_STRIPES.items()))
    twins.run("CREATE TYPE spot AS (x int, tags text[])", f"CREATE TABLE t ({', '.join(columns)})")
    fill(twins, layout, "t", row_count, ", ".join(columns.values()))
    twins.run(
        "DELETE FROM t WHERE id % 10 = 7 OR id BETWEEN 100 AND 300", "ALTER TABLE t ADD late int DEFAULT 4"
    )
    return twins.columnar


def export(db, table, path, options=""):
    function = "export_arrow" if "arrow" in path.name else "export_parquet"
    return value(db, f"SELECT pgcolumnar.{function}('{table}', '{path}' {options and ','} {options})")


def assert_same(db, left, right):
    left, right = (f"SELECT t::text FROM {table} t" for table in (left, right))
    assert db.execute(f"({left} EXCEPT ALL {right}) UNION ALL ({right} EXCEPT ALL {left})").fetchall() == []


def test_others_read_the_same_values(twins, folder, layout):
    db = create(twins, layout, COMMON)
    expected = fetch(twins.heap, "SELECT * FROM t ORDER BY id")
    assert export(db, "t", path := folder / "a.parquet", "row_group_size => 1500") == len(expected)
    assert rows_of(pq.read_table(path).sort_by("id")) == expected
    by_duckdb = duckdb.sql(f"SELECT * REPLACE (key::text AS key) FROM '{path}' ORDER BY id")
    assert rows_of(by_duckdb.to_arrow_table()) == expected
    metadata = pq.read_metadata(path)
    assert [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)] == [
        1500,
        1500,
        len(expected) - 3000,
    ]
    assert not metadata.schema.to_arrow_schema().field("id").nullable
    for condition in "id > 4000", "ratio > 1e9", "token >= 'ff'", "wide < -1e18", "city = 'žďár 6'":
        count = duckdb.sql(f"SELECT count(*) FROM '{path}' WHERE {condition}").fetchall()[0][0]
        assert count == value(twins.heap, f"SELECT count(*) FROM t WHERE {condition}")
    for name, read in ("a.arrow", pa.ipc.open_file), ("a.arrows", pa.ipc.open_stream):
        assert export(db, "t", folder / name) == len(expected)
        assert rows_of(read(folder / name).read_all().sort_by("id")) == expected


@pytest.mark.parametrize(
    ("name", "codecs"), [("a.parquet", "snappy zstd gzip lz4 brotli none"), ("a.arrow", "none lz4 zstd")]
)
def test_round_trip(twins, folder, name, codecs):
    columns = {name: values for name, values in (COMMON | OTHERS).items() if name != "free numeric"}
    db = create(twins, "stripes", columns, 2200)
    db.execute("CREATE TABLE as_heap USING heap AS TABLE t; CREATE TABLE back (LIKE t)")
    kind, sizes = name[2:], set()
    for number, codec in enumerate(codecs.split()):
        export(db, ["t", "as_heap"][number % 2], folder / name, f"compression => '{codec}'")
        sizes.add((folder / name).stat().st_size)
        db.execute(f"TRUNCATE back; SELECT pgcolumnar.import_{kind}('back', '{folder / name}')")
        assert_same(db, "t", "back")
        table = pyarrow.dataset.dataset(folder / name, format=kind).to_table()
        assert table["spots"][0].as_py() == [None, {"x": 1, "tags": ['a"', None]}, {"x": None, "tags": None}]
    assert len(sizes) == len(codecs.split())


def test_partitions(db, folder):
    db.execute(
        """CREATE TABLE t (id int, city text, day date) PARTITION BY RANGE (id);
           CREATE TABLE low (day date, city text, id int);
           ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (3000);
           CREATE TABLE high PARTITION OF t DEFAULT USING heap;
           INSERT INTO t SELECT g, (ARRAY['a/b=%', '..', '', 'é', NULL, 'null'])[g % 6 + 1],
                                date '2024-01-01' + g % 5
           FROM generate_series(1, 4000) g;
           CREATE TABLE back (LIKE t)"""
    )
    assert export(db, "t", out := folder / "out", "partition_by => '{DAY, city}'") == 4000
    assert len(list(out.glob("day=*/city=*/*.parquet"))) == 30
    assert value(db, f"SELECT pgcolumnar.import_parquet('back', '{out}')") == 4000
    assert_same(db, "t", "back")
    expected = fetch(db, "SELECT id, city, day::text FROM t ORDER BY id")
    assert sorted(rows_of(pq.read_table(out).select(["id", "city", "day"]))) == expected
    by_duckdb = duckdb.sql(f"SELECT id, city, day::text FROM '{out}/*/*/*.parquet' ORDER BY id")
    assert rows_of(by_duckdb.to_arrow_table()) == expected
    with pytest.raises(errors.InvalidParameterValue, match="not an empty folder"):
        export(db, "t", out, "partition_by => '{day}'")


def test_too_many_partitions(db, folder):
    db.execute("CREATE TABLE t AS SELECT g AS k, g AS v FROM generate_series(1, 10001) g")
    with pytest.raises(errors.ProgramLimitExceeded):
        export(db, "t", folder / "out", "partition_by => '{k}'")


def test_a_replaced_file_keeps_its_permissions_and_gets_the_latest_rows(twins, folder):
    db, other, path = twins.columnar, twins.connect().columnar, folder / "a.parquet"
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    export(db, "t", path)
    path.chmod(0o600)
    thread = threading.Thread(target=export, args=(db, "t", path))
    with other.transaction():
        other.execute("TRUNCATE t; INSERT INTO t VALUES (2)")
        thread.start()
        blockers = f"SELECT pg_blocking_pids({db.info.backend_pid})"
        wait_until(lambda: value(other, blockers), "the export waits")
    thread.join()
    assert pq.read_table(path).to_pylist() == [{"n": 2}] and path.stat().st_mode & 0o777 == 0o600


@needs(14)
def test_an_asynchronous_partition(db, folder):
    create_asynchronous_server(db, "files_loopback")
    db.execute(
        """CREATE TABLE t (n int) PARTITION BY LIST (n);
            CREATE TABLE near PARTITION OF t DEFAULT;
            CREATE TABLE remote AS SELECT 1 AS n;
            CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES IN (1) SERVER files_loopback
                OPTIONS (table_name 'remote')"""
    )
    assert export(db, "t", folder / "a.parquet") == 1


@needs(18)
def test_a_constraint_that_is_not_validated(db, folder):
    db.execute("CREATE TABLE t AS SELECT NULL::int AS n; ALTER TABLE t ADD NOT NULL n NOT VALID")
    export(db, "t", path := folder / "a.parquet")
    assert pq.read_table(path).to_pylist() == [{"n": None}]


def test_an_array_of_arrays(db, folder):
    db.execute(
        """CREATE DOMAIN words AS text[];
           CREATE TABLE t AS SELECT ARRAY['{a, "b \\" c"}', '{}', NULL, '{NULL}']::words[] AS v;
           CREATE TABLE back (LIKE t)"""
    )
    export(db, "t", path := folder / "a.parquet")
    assert value(db, f"SELECT pgcolumnar.import_parquet('back', '{path}')") == 1
    assert_same(db, "t", "back")


def test_an_empty_table(db, folder):
    db.execute("CREATE TABLE t (a int, b numeric, c text[])")
    for kind in "parquet", "arrow":
        assert export(db, "t", path := folder / f"a.{kind}") == 0
        assert pyarrow.dataset.dataset(path, format=kind).to_table().shape == (0, 3)
        assert value(db, f"SELECT pgcolumnar.import_{kind}('t', '{path}')") == 0


def test_a_failure_leaves_the_old_file_and_nothing_else(db, folder):
    (path := folder / "a.parquet").write_text("old")
    path.chmod(0o666)
    misfits = ["'infinity'::date", "'NaN'::numeric(5,2)", "'24:00'::time", "ARRAY[[1]]", "'[0:0]={1}'::int[]"]
    # In a file, this one would stand for infinity.
    misfits.append("timestamp '294247-01-10 04:00:54.775807'")
    for number, misfit in enumerate(misfits):
        db.execute(f"CREATE TABLE t{number} AS SELECT 1 AS k, {misfit} AS v")
        for target, options in (path, ""), (folder / "out", "partition_by => '{k}'"):
            with pytest.raises(psycopg.DataError, match='column "v": .* does not fit'):
                export(db, f"t{number}", target, options)
    for options in "compression => 'zip'", "row_group_size => 0", "partition_by => '{k, v}'":
        with pytest.raises(errors.InvalidParameterValue):
            export(db, "t0", path, options)
    with pytest.raises(errors.UndefinedFile):
        export(db, "t0", folder / "missing/a.parquet")
    assert list(folder.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("stop", ["pg_cancel_backend", "pg_terminate_backend"])
def test_an_interrupted_export_leaves_nothing(twins, folder, stop):
    db, other = twins.columnar, twins.connect().columnar
    db.execute("CREATE VIEW endless AS SELECT generate_series(1, 10000000000) AS g")

    def interrupt(pid=db.info.backend_pid):
        wait_until(lambda: any(path.stat().st_size > 1000 for path in folder.iterdir()), "rows are written")
        other.execute(f"SELECT {stop}({pid})")

    (thread := threading.Thread(target=interrupt)).start()
    with pytest.raises(psycopg.OperationalError):
        export(db, "endless", folder / "a.parquet")
    thread.join()
    wait_until(lambda: not any(folder.iterdir()), "the unfinished file is gone", 10)


def test_privileges_are_those_of_copy(twins, folder):
    db, role, path = twins.columnar, f"{twins.schema}_user", folder / "a.parquet"
    db.execute(
        f"CREATE ROLE {role}; CREATE TABLE t AS SELECT g AS id, g AS secret FROM generate_series(1, 3000) g"
    )
    export(db, "t", path)
    create_foreign_table(db, "f", path)
    db.execute(
        f"GRANT ALL ON SCHEMA {twins.schema} TO {role}; GRANT USAGE ON FOREIGN SERVER parquet TO {role}"
    )
    exports, imports = (f"SELECT pgcolumnar.{way}_parquet('t', '{path}')" for way in ("export", "import"))
    reads = [
        f"SELECT pgcolumnar.parquet_schema('{path}')",
        f"SELECT FROM pgcolumnar.read_parquet('{path}') AS t(id int)",
        f"CREATE FOREIGN TABLE own (id int) SERVER parquet OPTIONS (path '{path}')",
    ]

    def as_user(sql, grants=""):
        with db.transaction(force_rollback=True):
            db.execute(f"{grants}; SET LOCAL ROLE {role}")
            cursor = db.execute(sql)
            return cursor.description and cursor.fetchone()

    files = f"GRANT pg_read_server_files, pg_write_server_files TO {role}"
    rows = f"GRANT ALL ON t TO {role}"
    refused = [
        *((sql, rows) for sql in [exports, imports, *reads, "TABLE f"]),
        *((sql, f"{files}; GRANT SELECT (id), INSERT (id) ON t TO {role}") for sql in (exports, imports)),
    ]
    for sql, grants in refused:
        with pytest.raises(errors.InsufficientPrivilege):
            as_user(sql, grants)
    for sql in reads:
        as_user(sql, files)
    assert as_user("SELECT count(*) FROM f", f"GRANT SELECT ON f TO {role}") == (3000,)
    assert as_user(imports, f"{files}; {rows}") == (3000,)
    db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id <= 10)")
    with pytest.raises(errors.FeatureNotSupported, match="row-level security"):
        as_user(imports, f"{files}; {rows}")
    assert as_user(exports, f"{files}; {rows}") == (10,)


def test_a_database_in_another_encoding(cluster, folder):
    cluster.execute("CREATE DATABASE files_latin1 ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with cluster.connect("files_latin1", {"client_encoding": "UTF8"}) as db:
        db.execute(
            "CREATE EXTENSION pgcolumnar; CREATE TABLE t USING pgcolumnar AS SELECT 'é'::text AS \"à\""
        )
        export(db, "t", path := folder / "a.parquet")
        assert pq.read_table(path).to_pylist() == [{"à": "é"}]
        create_foreign_table(db, "f", path)
        db.execute(f"SELECT pgcolumnar.import_parquet('t', '{path}')")
        assert db.execute("TABLE t UNION ALL TABLE f").fetchall() == [("é",)] * 3
        pq.write_table(pa.table({"à": ["€"]}), folder / "b.parquet")
        with pytest.raises(errors.UntranslatableCharacter):
            db.execute(f"SELECT pgcolumnar.import_parquet('t', '{folder}/b.parquet')")
