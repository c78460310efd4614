"""pg_dump and pg_restore keep rows, access methods and options."""

import pytest

from harness.cluster import value
from harness.tables import LAYOUTS

QUERIES = [
    *(f"SELECT * FROM {table} ORDER BY id" for table in [*LAYOUTS, "mixed", "summary"]),
    """SELECT relname, amname FROM pg_class c JOIN pg_am a ON a.oid = relam
       WHERE relnamespace = 'public'::regnamespace ORDER BY 1""",
]


@pytest.fixture(scope="module")
def original(cluster):
    cluster.execute("CREATE DATABASE original")
    rows = "SELECT g, md5(g::text), g * 0.50 FROM generate_series(1, {}) g".format
    cluster.execute(
        "CREATE EXTENSION pgcolumnar",
        "SET default_table_access_method = pgcolumnar",
        *(f"CREATE TABLE {table} (id int PRIMARY KEY, v text, n numeric)" for table in LAYOUTS),
        "SELECT pgcolumnar.set_options('stripes', stripe_row_limit => 2000, compression => 'zstd')",
        f"INSERT INTO tail {rows(100)}; INSERT INTO stripes {rows(9000)}; INSERT INTO packed {rows(200)}",
        "DELETE FROM stripes WHERE id % 7 = 0; ALTER TABLE stripes ADD later int DEFAULT 5",
        "VACUUM packed",
        "CREATE TABLE mixed (LIKE tail) PARTITION BY RANGE (id)",
        "CREATE TABLE cold PARTITION OF mixed FOR VALUES FROM (0) TO (2000)",
        "CREATE TABLE hot PARTITION OF mixed DEFAULT USING heap",
        "SELECT pgcolumnar.set_options('mixed', stripe_row_limit => 1500)",
        f"INSERT INTO mixed {rows(3000)}",
        "CREATE MATERIALIZED VIEW summary AS SELECT id / 10 AS id, sum(n) FROM stripes GROUP BY 1",
        # A dropped table's options must not get in the way.
        "CREATE TABLE gone (); SELECT pgcolumnar.set_options('gone', compression => 'lz4'); DROP TABLE gone",
        database="original",
    )
    with cluster.connect("original") as connection:
        yield [connection.execute(query).fetchall() for query in QUERIES]


@pytest.mark.parametrize("form", ["plain", "custom", "directory"])
def test_dump_and_restore(cluster, original, form):
    jobs = ["--jobs=2"] if form == "directory" else []
    cluster.run("pg_dump", f"--format={form}", f"--file=dump.{form}", *jobs, "original")
    cluster.execute(f"CREATE DATABASE {form}")
    if form == "plain":
        cluster.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=dump.plain", form)
    else:
        cluster.run("pg_restore", "--exit-on-error", f"--dbname={form}", *jobs, f"dump.{form}")
    with cluster.connect(form) as restored:
        assert [restored.execute(query).fetchall() for query in QUERIES] == original
        restored.execute("VACUUM FULL stripes, mixed")
        assert value(restored, "SELECT max(row_count) FROM pgcolumnar.stats('mixed')") == 1500
        assert value(restored, "SELECT max(row_count) FROM pgcolumnar.stats('stripes')") == 2000
