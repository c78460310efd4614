"""The set-up of docs/scaling.md on three servers. The shards' own logs show how they ran each query."""

from contextlib import ExitStack

import pytest
from manual import sql_blocks

from harness.cluster import Cluster, value
from harness.installation import CHECKOUT

ON_SHARD, ON_COORDINATOR, BY_SHARD_KEY, BY_OTHER_KEY = sql_blocks(CHECKOUT / "docs/scaling.md")
LOGGED_PLANS = {
    "fsync": "off",
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": 0,
}


@pytest.fixture(scope="module")
def shards(installation):
    with ExitStack() as stack:
        shards = [stack.enter_context(Cluster.temporary(installation, LOGGED_PLANS)) for _ in range(2)]
        for shard in shards:
            shard.execute("DROP EXTENSION pgcolumnar", ON_SHARD)
        yield shards
        assert not any(shard.new_trouble() for shard in shards)


@pytest.fixture(scope="module")
def coordinator(cluster, shards):
    script = ON_COORDINATOR
    for number, shard in enumerate(shards):
        script = script.replace(f"shard-{number}.example", str(shard.directory))
    cluster.execute("CREATE DATABASE coordinator")
    with cluster.connect("coordinator") as connection:
        connection.execute(script.replace("fetch_size", "dbname 'postgres', fetch_size"))
        connection.execute("CREATE SCHEMA unsharded; CREATE TABLE unsharded.sales AS TABLE sales")
        for name in "sales_0", "sales_1":
            connection.execute(f"CREATE TABLE unsharded.{name} AS TABLE {name}")
        yield connection


def on_heap(coordinator, sql):
    with coordinator.transaction():
        coordinator.execute("SET LOCAL search_path = unsharded")
        return coordinator.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("sql", "remote_plan", "shard_count"),
    [
        (BY_SHARD_KEY, ["ColumnarAggregate", "Native Filter: (day >="], 2),
        (BY_OTHER_KEY, ["ColumnarAggregate"], 2),
        ("SELECT * FROM sales WHERE price > 124", ["ColumnarScan", "Native Filter: (price >"], 2),
        ("SELECT sum(price) FROM sales WHERE shop = 3", ["Native Filter: (shop = 3)"], 1),
    ],
    ids=["by the shard key", "by another key", "filter", "one shard"],
)
def test_queries_run_natively_on_the_shards(coordinator, shards, sql, remote_plan, shard_count):
    starts = [shard.log.stat().st_size for shard in shards]
    rows = coordinator.execute(sql).fetchall()
    assert rows and sorted(rows) == sorted(on_heap(coordinator, sql))
    logs = [log for shard, start in zip(shards, starts, strict=True) if (log := shard.read_log(start))]
    assert len(logs) == shard_count
    assert all(line in log for log in logs for line in remote_plan), logs


def test_changes_reach_the_shards(coordinator, shards):
    # A volatile function keeps a statement on the coordinator, which then changes each row by its ctid.
    for sql in [
        "UPDATE sales SET price = price + 1 WHERE day < '2025-01-10' RETURNING *",
        "UPDATE sales SET price = 0 WHERE day = '2025-02-01' AND random() < 2 RETURNING *",
        "DELETE FROM sales WHERE product = 'product 1' RETURNING *",
        "TABLE sales",
    ]:
        rows = coordinator.execute(sql).fetchall()
        assert rows and sorted(rows) == sorted(on_heap(coordinator, sql))
    for name in "sales_0", "sales_1":
        coordinator.execute(f"TRUNCATE unsharded.{name}; INSERT INTO unsharded.{name} TABLE {name}")
    for shard in shards:
        with shard.connect() as db:
            db.execute("SELECT pgcolumnar.verify('sales')")
            assert 0 < value(db, "SELECT count(*) FROM sales") < len(rows)
