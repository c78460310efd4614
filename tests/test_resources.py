"""A full disk, a lack of memory and interrupts end a statement, and harm neither the server nor the table."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from harness.cluster import value, wait_until
from harness.interrupts import LONG_STATEMENTS, create_large_table, wait_for_helpers
from harness.tables import check_structures, check_tables

NOISE = "SELECT g, md5(g::text) || md5((-g)::text) FROM (SELECT generate_series(1, {}) g) s".format


@contextmanager
def limited(cluster, connection, resource, limit):
    """Lower a soft limit of the connection's backend."""
    pid = f"--pid={connection.info.backend_pid}"
    cluster.run("prlimit", pid, f"--{resource}={limit}:")
    yield
    cluster.run("prlimit", pid, f"--{resource}=unlimited:")


def short_of_memory(cluster, connection, spare_kilobytes):
    status = Path(f"/proc/{connection.info.backend_pid}/status").read_text()
    in_use = int(re.search(r"VmData:\s*(\d+)", status)[1])
    return limited(cluster, connection, "data", (in_use + spare_kilobytes) * 1024)


def test_a_file_that_cannot_grow(twins, db, cluster):
    twins.run("CREATE TABLE t (id int, v text)", f"INSERT INTO t {NOISE(5000)}")
    # Above a WAL segment's size, so that only the table meets the limit.
    with limited(cluster, db, "fsize", 17 * 2**20):
        for sql in (
            f"INSERT INTO t {NOISE(10**7)}",
            f"INSERT INTO t SELECT 0, string_agg(v, '') FROM ({NOISE(10**6)}) s (g, v)",
        ):
            with pytest.raises(psycopg.Error, match="could not extend file"):
                db.execute(sql)
            twins.run("TABLE t")
        twins.run("VACUUM t", f"INSERT INTO t {NOISE(5000)}")
    check_tables(twins)


@pytest.fixture(scope="module")
def large(module_twins):
    create_large_table(module_twins.columnar, 300_000)
    return module_twins


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
@pytest.mark.parametrize("name", LONG_STATEMENTS)
def test_interrupt(large, name, function):
    observer, victim = large.columnar, large.connect().columnar
    pid, digest = victim.info.backend_pid, "SELECT (count(*), sum(id), sum(k), max(v))::text FROM large"
    before = value(observer, digest)
    victim.execute("SET vacuum_cost_delay = 50; SET vacuum_cost_limit = 1")
    running = """SELECT state = 'active' AND clock_timestamp() > query_start + '10 ms'
                 FROM pg_stat_activity WHERE pid = %s"""
    with ThreadPoolExecutor(1) as pool:
        statement = pool.submit(victim.execute, LONG_STATEMENTS[name])
        wait_until(lambda: statement.done() or value(observer, running, pid), "the statement runs")
        observer.execute(f"SELECT {function}({pid})")
        assert isinstance(statement.exception(), psycopg.errors.QueryCanceled | psycopg.errors.AdminShutdown)
    if function == "pg_cancel_backend":
        wait_for_helpers(pid)
    assert value(observer, digest) == before
    check_structures(observer)


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO large SELECT * FROM large RETURNING 1",
        "UPDATE large SET v = v || 'x' RETURNING 1",
        "SELECT v, count(DISTINCT id) FROM large GROUP BY v ORDER BY 2 DESC, 1 LIMIT 3",
        "SELECT * FROM large ORDER BY v LIMIT 3 OFFSET 100000",
    ],
    ids=["insert", "update", "aggregate", "sort"],
)
def test_out_of_memory(large, cluster, sql):
    large.columnar.execute("BEGIN")
    expected = large.columnar.execute(sql).fetchall()
    large.columnar.execute("ROLLBACK")
    failures = 0
    for spare_kilobytes in 256, 1024, 3000, 5000, 8000, 12_000, 20_000, 30_000:
        session = large.connect()
        victim = session.columnar
        victim.execute("BEGIN; SELECT * FROM large LIMIT 0")
        with short_of_memory(cluster, victim, spare_kilobytes):
            try:
                assert victim.execute(sql).fetchall() == expected
            except psycopg.errors.OutOfMemory:
                failures += 1
        victim.execute("ROLLBACK")
        session.close()
    assert failures
    check_structures(large.columnar)


@pytest.mark.parametrize("spare_kilobytes", [4000, 8000, 12_000])
@pytest.mark.parametrize(
    "statement",
    ["SELECT {}", f"DO $$ BEGIN PERFORM /* {'long ' * 1000} */ {{}}; END $$"],
    ids=["plain", "quoted"],
)
def test_a_function_that_leaves_no_memory_to_copy_its_error(twins, cluster, statement, spare_kilobytes):
    twins.run("""CREATE TABLE t AS SELECT '[' || repeat('[],', (g = 1)::int * 300000) || '1]' v
                 FROM generate_series(1, 5000) g""")
    victim = twins.connect().columnar
    victim.execute("SELECT * FROM t LIMIT 0")
    with short_of_memory(cluster, victim, spare_kilobytes), pytest.raises(psycopg.errors.OutOfMemory):
        victim.execute(statement.format("count(*) FROM t WHERE v::jsonb IS NULL"))
    assert value(victim, "SELECT count(*) FROM t WHERE v::jsonb IS NOT NULL") == 5000
