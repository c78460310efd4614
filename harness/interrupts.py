"""A statement for each long loop of the extension. Tests interrupt them, and a benchmark times that."""

import os

from harness.cluster import Connection, wait_until

LONG_STATEMENTS = {
    "load": "INSERT INTO large SELECT g, g, g FROM (SELECT generate_series(1, 1000000000) g) s",
    "update": "UPDATE large SET k = k + 1",
    "delete": "DELETE FROM large WHERE md5(v) > '1'",
    "lock": "SELECT count(*) FROM (SELECT FROM large FOR UPDATE) s",
    "filter": "SELECT count(*) FROM large WHERE regexp_replace(v, '([a-f])([0-9])', '\\2\\1', 'g') = ''",
    "aggregate": "SELECT v || k, count(DISTINCT v || id) FROM large GROUP BY 1 ORDER BY 2, 1 LIMIT 1",
    "join": "SELECT sum(a.id # b.id) FROM large a JOIN large b ON a.k = b.k",
    "index build": "CREATE INDEX ON large (v)",
    "analyze": "ANALYZE large",
    "vacuum": "VACUUM (FREEZE) large",
    "vacuum full": "VACUUM FULL large",
}


def create_large_table(connection: Connection, row_count: int) -> None:
    """With enough dead rows that VACUUM has to rewrite it."""
    connection.execute("CREATE TABLE large (id int, k int, v text) USING pgcolumnar")
    connection.execute(
        f"INSERT INTO large SELECT g, g % 10, md5(g::text) FROM generate_series(1, {row_count}) g"
    )
    connection.execute("DELETE FROM large WHERE k < 6")


def wait_for_helpers(pid: int) -> None:
    """Fails if a helper outlives its statement, but for the moment that the kernel takes to unlist it."""
    wait_until(lambda: len(os.listdir(f"/proc/{pid}/task")) == 1, "the helper threads are gone", seconds=1)
