"""The threads and memory that sessions share, and what happens to them when a query is cut short."""

import psycopg
import pytest
from native import run_native, steps

from harness.cluster import value, wait_until
from harness.interrupts import wait_for_helpers

GROUPING = "SELECT count(*), sum(n), max(label) FROM (SELECT label, count(*) n FROM wide GROUP BY a, label) s"
TOKENS = "SELECT count(*) FROM pg_locks WHERE locktype = 'userlock'"


@pytest.fixture(scope="module")
def wide(module_twins):
    module_twins.run(
        "SET pgcolumnar.stripe_row_limit = 20000",
        "CREATE TABLE wide AS SELECT a, 'label ' || a % 150000 AS label FROM generate_series(1, 300000) a",
        "ANALYZE wide",
        "CREATE FUNCTION gate(int) RETURNS bool STABLE LANGUAGE plpgsql AS"
        " 'BEGIN IF $1 = 250000 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END'",
    )
    return module_twins


@pytest.fixture
def session(wide):
    session = wide.connect()
    session.run("SET pgcolumnar.max_threads = 3")
    yield session
    session.close()


@pytest.fixture
def stalled(wide, session):
    """A query that waits in the middle of its scan, with its helpers running."""
    blocker = wide.connect().columnar
    blocker.execute("SELECT pg_advisory_lock(1)")
    connection = session.columnar
    connection.pgconn.send_query(b"SELECT count(DISTINCT label) FROM wide WHERE a < 249000 OR gate(a)")
    pid = connection.info.backend_pid
    wait_until(lambda: value(blocker, "SELECT pg_blocking_pids(%s) <> '{}'", pid), "the query waits")
    yield connection
    blocker.close()


def test_threads_follow_the_setting(session):
    assert steps(session, GROUPING, "aggregate", "ANALYZE")[0]["Threads"] == 3
    session.run("SET pgcolumnar.max_threads = 1")
    assert steps(session, GROUPING, "aggregate", "ANALYZE")[0]["Threads"] == 1
    run_native(session, "aggregate", GROUPING)


def test_sessions_share_the_threads(wide, stalled):
    other = wide.connect()
    other.run("SET pgcolumnar.max_threads = 3")
    assert steps(other, GROUPING, "aggregate", "ANALYZE")[0]["Threads"] == 1
    assert value(other.columnar, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == 2


@pytest.mark.parametrize("stop", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_stopped_query_gives_everything_back(wide, stalled, stop):
    pid = stalled.info.backend_pid
    assert value(wide.columnar, TOKENS) > 0
    wide.columnar.execute(f"SELECT {stop}({pid})")
    wait_until(lambda: value(wide.columnar, TOKENS) == 0, "the tokens are free")
    if stop == "pg_cancel_backend":
        wait_for_helpers(pid)


def test_a_caught_error_gives_everything_back(session):
    session.run("BEGIN", "SAVEPOINT s")
    session.fails("SELECT count(DISTINCT 1 / (a - 250000)) FROM wide", "division by zero")
    session.run("ROLLBACK TO s")
    assert value(session.columnar, TOKENS) == 0
    run_native(session, "aggregate", GROUPING)


def test_an_idle_cursor_keeps_no_threads(wide, session):
    session.run("BEGIN", "DECLARE c CURSOR FOR SELECT a FROM wide WHERE label LIKE '%99'", "FETCH 2000 c")
    assert value(wide.columnar, TOKENS) == 0
    session.run("FETCH ALL c")


def test_grouping_spills_under_a_small_budget(session):
    session.run("SET pgcolumnar.max_memory = '2MB'")
    assert steps(session, GROUPING, "aggregate", "ANALYZE")[0]["Bytes Spilled"] > 0
    run_native(session, "aggregate", GROUPING)
    session.run("SELECT count(DISTINCT label), count(DISTINCT a) FROM wide")
    session.columnar.execute("SET temp_file_limit = '100kB'")
    with pytest.raises(psycopg.errors.ConfigurationLimitExceeded):
        session.columnar.execute(GROUPING)


def test_stock_work_mem_does_not_starve_a_query(session):
    session.run("SET work_mem = '1MB'")
    assert "Bytes Spilled" not in steps(session, GROUPING, "aggregate", "ANALYZE")[0]


def test_a_grouping_on_a_busy_server_asks_for_memory_as_it_goes(wide, stalled):
    other = wide.connect()
    other.run("SET pgcolumnar.max_threads = 3; SET pgcolumnar.max_memory = '1GB'")
    sql = "SELECT count(*) FROM (SELECT DISTINCT repeat(label, 12) || a FROM wide) s"
    step = steps(other, sql, "aggregate", "ANALYZE")[0]
    assert step["Threads"] == 1 and "Bytes Spilled" not in step
