"""Logical replication into and out of columnar tables."""

from contextlib import contextmanager

import psycopg
import pytest
from majors import MAJOR, needs, since

from harness.cluster import Cluster, wait_until
from harness.tables import check_structures, fill
from harness.twins import Twins

LOGICAL = {
    "wal_level": "logical",
    "fsync": "off",
    "wal_retrieve_retry_interval": "10ms",
    "wal_writer_delay": "10ms",
}
VALUES = "g, g % 10, repeat(md5(g::text), 1 + 400 * (g % 500 = 0)::int)"
ROWS = f"SELECT {VALUES} FROM generate_series({{}}, {{}}) g".format
CHANGES = [
    "INSERT INTO t VALUES (0, 0, NULL)",
    f"INSERT INTO t {ROWS(2001, 4000)}",
    "UPDATE t SET k = k + 1 WHERE id % 25 = 0",
    "UPDATE t SET id = -id WHERE id % 40 = 1",
    "DELETE FROM t WHERE id % 30 = 2",
    f"BEGIN; INSERT INTO t {ROWS(5001, 5600)}; SAVEPOINT s; INSERT INTO t {ROWS(6001, 6600)}; ROLLBACK TO s;"
    " DELETE FROM t WHERE id = 5500; UPDATE t SET v = 'late' WHERE id = 5501; COMMIT",
    "BEGIN; DELETE FROM t; ROLLBACK; INSERT INTO t VALUES (7000) ON CONFLICT DO NOTHING",
    "VACUUM FULL t",
    "VACUUM t",
    f"BEGIN; INSERT INTO t {ROWS(8001, 8600)}; TRUNCATE t; INSERT INTO t {ROWS(1, 600)}; COMMIT",
]
IDENTITIES = {
    "primary key": "ALTER TABLE t ADD PRIMARY KEY (id)",
    "index": "CREATE UNIQUE INDEX key ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX key",
    "full": "ALTER TABLE t REPLICA IDENTITY FULL",
}


@pytest.fixture(scope="module")
def publisher(installation):
    with Cluster.temporary(installation, LOGICAL | {"shared_preload_libraries": "pgcolumnar"}) as server:
        Twins.create_databases(server)
        yield server
        assert not server.new_trouble()


@pytest.fixture(scope="module")
def subscriber(installation):
    with Cluster.temporary(installation, LOGICAL) as server:
        yield server
        assert not server.new_trouble()


@contextmanager
def table(server, method, identity):
    with server.connect() as connection:
        connection.execute(
            f"CREATE TABLE t (id int NOT NULL, k int, v text) USING {method}; {IDENTITIES[identity]}"
        )
        try:
            yield connection
        finally:
            connection.execute("DROP SUBSCRIPTION IF EXISTS s")
            connection.execute("DROP PUBLICATION IF EXISTS p; DROP TABLE t")


@pytest.mark.parametrize("identity", IDENTITIES)
@pytest.mark.parametrize(
    ("source_method", "target_method"), [("heap", "pgcolumnar"), *since(15, ("pgcolumnar", "heap"))]
)
def test_replication(publisher, subscriber, source_method, target_method, identity):
    with (
        table(publisher, source_method, identity) as source,
        table(subscriber, target_method, identity) as target,
    ):

        def in_step():
            digest = "SELECT count(*), sum(hashtext(t::text)) FROM t"
            return source.execute(digest).fetchall() == target.execute(digest).fetchall()

        source.execute(f"INSERT INTO t {ROWS(1, 2000)}; CREATE PUBLICATION p FOR TABLE t")
        target.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.address()}' PUBLICATION p")
        wait_until(in_step, "the first copy has arrived", 20)
        for change in CHANGES:
            source.execute(change)
            wait_until(in_step, f"this has arrived: {change}", 20)
        check_structures(target)


@pytest.mark.parametrize("published", ["TABLE t", "ALL TABLES"])
def test_publishing_without_preloading_is_an_error_with_a_hint(subscriber, published):
    with table(subscriber, "pgcolumnar", "primary key") as connection:
        with pytest.raises(psycopg.Error) as caught:
            subscriber.execute(f"CREATE PUBLICATION p FOR {published}")
            connection.execute("INSERT INTO t VALUES (1)")
        assert (
            "shared_preload_libraries" if MAJOR >= 15 else "PostgreSQL 15"
        ) in caught.value.diag.message_hint


@needs(19)
def test_a_slot_turns_decoding_on_under_wal_level_replica(installation):
    with Cluster.temporary(installation, {"shared_preload_libraries": "pgcolumnar"}) as server:
        server.execute(
            "CREATE TABLE t (id int) USING pgcolumnar",
            "SELECT pg_create_logical_replication_slot('s', 'test_decoding')",
            "INSERT INTO t VALUES (7)",
        )
        with server.connect() as db:
            changes = db.execute("SELECT data FROM pg_logical_slot_get_changes('s', NULL, NULL)").fetchall()
        assert ("table public.t: INSERT: id[integer]:7",) in changes


@needs(19)
def test_repack(publisher):
    with table(publisher, "pgcolumnar", "primary key") as db:
        db.execute(f"INSERT INTO t {ROWS(1, 2000)}; DELETE FROM t WHERE k = 1")
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            db.execute("REPACK (CONCURRENTLY) t")
        db.execute("REPACK t")
        assert db.execute("SELECT row_count FROM pgcolumnar.stats('t')").fetchall() == [(1800,)]


@needs(15)
@pytest.mark.parametrize("identity", [*IDENTITIES.values(), "ALTER TABLE t REPLICA IDENTITY NOTHING"])
def test_decoded_changes_equal_heaps(publisher, layout, identity):
    """Through a spill to disk and a crash, and with the other database's changes in the same WAL."""
    with Twins.in_new_schema(publisher, {"logical_decoding_work_mem": 64}) as twins:
        twins.run("CREATE TABLE t (id int NOT NULL, gone int, v text)", identity)
        fill(twins, layout, "t", 1000, "g, g, 'v' || g")
        twins.run(
            "SELECT FROM pg_create_logical_replication_slot('{database}', 'test_decoding')",
            "ALTER TABLE t DROP gone, ADD later int DEFAULT 5",
            "INSERT INTO t SELECT g, repeat('x', g % 3 * 9000) FROM generate_series(1001, 1400) g",
            "UPDATE t SET later = 6 WHERE id % 9 = 0 AND id < 1000",
            "UPDATE t SET id = -id, v = NULL WHERE id % 10 = 1",
            "INSERT INTO t VALUES (900), (2000) ON CONFLICT DO NOTHING",
            "BEGIN; DELETE FROM t WHERE id > 800; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT",
            "ALTER TABLE t ALTER later TYPE bigint",
            "CREATE UNLOGGED TABLE unlogged AS TABLE t",
        )
        twins.run(
            "COPY t FROM STDIN", copy_data=b"".join(b"%d\tcopied\t1\n" % id for id in range(3000, 5000))
        )
        twins.run("TRUNCATE t")
        publisher.crash()
        twins = twins.connect()
        options = "'include-xids', 'off', 'skip-empty-xacts', 'on'"
        changes = f"pg_logical_slot_get_changes(current_database(), NULL, NULL, {options})"
        try:
            assert len(twins.run(f"SELECT data FROM {changes}")) > 1000
        finally:
            twins.run("SELECT pg_drop_replication_slot('{database}')")
