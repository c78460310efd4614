"""Crash recovery, on servers with data checksums and wal_consistency_checking."""

import pytest

from harness.cluster import Cluster, value
from harness.crashes import SETTINGS, MixedLoad
from harness.tables import LAYOUTS, check_tables, fill
from harness.twins import METHODS, Twins

WAL_LEVELS = {"replica": {}, "minimal": {"max_wal_senders": 0, "wal_skip_threshold": 0}}
ROWS = "g, md5(g::text)"


@pytest.fixture(scope="module", params=WAL_LEVELS)
def server(installation, request):
    settings = {"wal_level": request.param, "max_prepared_transactions": 4, **WAL_LEVELS[request.param]}
    with Cluster.temporary(installation, SETTINGS | settings) as server:
        Twins.create_databases(server)
        yield server
        assert not server.new_trouble()


@pytest.fixture
def twins(server):
    with Twins.in_new_schema(server) as twins:
        yield twins


def crash(twins):
    """Returns new sessions. Whatever was done reaches the WAL, committed or not."""
    twins.cluster.execute("SELECT pg_logical_emit_message(true, 'flush', '')")
    twins.cluster.crash()
    return twins.connect()


def test_commits_survive_and_nothing_else(twins):
    unfinished = twins.connect()
    for layout in LAYOUTS:
        twins.run(f"CREATE TABLE {layout} (id int PRIMARY KEY, v text)")
        fill(twins, layout, layout, 3000, ROWS)
        twins.run(
            f"UPDATE {layout} SET v = repeat(v, 300) WHERE id % 500 = 0",
            f"DELETE FROM {layout} WHERE id % 7 = 0",
        )
    unfinished.run("BEGIN")
    for table in LAYOUTS:
        unfinished.run(
            f"DELETE FROM {table} WHERE id > 2000", f"INSERT INTO {table} SELECT -id, v FROM {table}"
        )
    twins = crash(twins)
    for table in LAYOUTS:
        twins.run(f"TABLE {table}", f"INSERT INTO {table} SELECT -id, 'again' FROM {table}")
    check_tables(twins)


def test_new_files_survive(twins):
    """Under wal_level=minimal these are synced at commit instead of being logged."""
    names = ["created", "truncated", "retyped", "vacuumed", "converted", "refilled"]
    for name in names:
        twins.run(f"CREATE TABLE {name} (id, v) AS SELECT {ROWS} FROM generate_series(1, 3000) g")
    twins.run(
        "BEGIN; TRUNCATE truncated; INSERT INTO truncated TABLE created",
        "DELETE FROM truncated WHERE id > 2500; COMMIT",
        "ALTER TABLE retyped ALTER id TYPE bigint",
        "VACUUM FULL vacuumed",
        "DELETE FROM refilled",
        "VACUUM refilled",
        "INSERT INTO refilled TABLE truncated",
        "BEGIN; TRUNCATE created; ROLLBACK",
    )
    for method in METHODS:
        twins.columnar.execute("SELECT pgcolumnar.alter_table_set_access_method('converted', %s)", [method])
    check_tables(crash(twins))


def test_row_numbers_of_buffered_rows_are_not_reused(twins):
    """Their index entries are in the WAL, and must not come to point at other rows."""
    loader = twins.connect()
    twins.run("CREATE TABLE t (id int PRIMARY KEY, v text)", "SELECT pg_advisory_lock(1)")
    blocking = "CASE g WHEN 1000 THEN pg_advisory_lock(1)::text END"
    assert loader.start(f"INSERT INTO t SELECT g, {blocking} FROM generate_series(1, 1000) g")
    twins = crash(twins)
    fill(twins, "stripes", "t", 2000, "-g, 'later'")
    twins.run("SET enable_seqscan = off")
    assert not twins.run("SELECT * FROM t WHERE id > 0")
    fill(twins, "stripes", "t", 1000, ROWS)
    check_tables(twins)


def test_a_prepared_transaction_keeps_its_rows_and_locks(twins):
    twins.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    fill(twins, "stripes", "t", 1000, ROWS)
    twins.run("BEGIN", "INSERT INTO t SELECT -id, v FROM t", "SELECT FROM t WHERE id = 900 FOR UPDATE")
    twins.run("DELETE FROM t WHERE id < 500 AND id > 0", "PREPARE TRANSACTION '{database}'")
    twins = crash(twins)
    twins.fails("SELECT FROM t WHERE id = 900 FOR SHARE NOWAIT", "55P03")
    twins.run("VACUUM (TRUNCATE false) t", "TABLE t", "COMMIT PREPARED '{database}'")
    check_tables(twins)


def test_an_unlogged_table_survives_a_restart_but_not_a_crash(twins):
    twins.run("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text)")
    fill(twins, "stripes", "t", 3000, ROWS)
    twins.cluster.restart()
    assert len(twins.connect().run("TABLE t")) == 3000
    twins = crash(twins)
    assert not twins.run("TABLE t")
    fill(twins, "stripes", "t", 3000, ROWS)
    check_tables(twins)


def test_crashes_at_random_points(installation):
    with Cluster.temporary(installation, SETTINGS) as server:
        load = MixedLoad(server, seed=1)
        for _ in range(10):
            load.crash_once()
        assert all("signal 9" in line for line in server.new_trouble())
        with server.connect() as connection:
            assert value(connection, "SELECT count(*) FROM ours") > 0
