"""Logical replication into and out of columnar tables."""

from contextlib import contextmanager

import psycopg
import pytest

from harness.cluster import Cluster, wait_until
from harness.tables import check_structures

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
@pytest.mark.parametrize(("source_method", "target_method"), [("heap", "pgcolumnar"), ("pgcolumnar", "heap")])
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
        assert "shared_preload_libraries" in caught.value.diag.message_hint
