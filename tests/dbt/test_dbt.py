"""An unchanged dbt project builds the same tables in a database whose default access method is pgcolumnar."""

import shutil
import subprocess
from pathlib import Path

from harness.tables import check_tables
from harness.twins import METHODS

ORDERS = "SELECT g, g % 500, 'open', g % 977 / 4.0, '{}' FROM generate_series({}, {}) g".format


def build(twins, project):
    for database in METHODS:
        environment = twins.cluster.environment() | {"PGDATABASE": database, "SHOP_SCHEMA": twins.schema}
        subprocess.run(["dbt", "build"], cwd=project, env=environment, check=True)
    check_tables(twins)


def test_table_incremental_and_snapshot_models(twins, db, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("project"), tmp_path / "project")
    twins.run(
        "CREATE TABLE orders (id int, customer int, status text, price numeric(8, 2), updated_at timestamp)",
        f"INSERT INTO orders {ORDERS('2025-01-01', 1, 20000)}",
    )
    build(twins, project)
    twins.run(
        f"INSERT INTO orders {ORDERS('2025-01-02', 20001, 25000)}",
        "ALTER TABLE orders ADD reason text",
        "UPDATE orders SET status = 'returned', reason = 'late', updated_at = '2025-01-03' WHERE id % 10 = 0",
    )
    build(twins, project)

    assert twins.run("SELECT count(*), count(reason) FROM latest_orders") == [("25000", "2500")]
    assert twins.run("SELECT count(*), count(dbt_valid_to) FROM order_history") == [("27000", "2000")]
    columnar = db.execute(
        """SELECT relname FROM pg_class c JOIN pg_am a ON a.oid = relam
           WHERE relnamespace = current_schema()::regnamespace AND amname = 'pgcolumnar' ORDER BY 1"""
    )
    assert [name for (name,) in columnar] == ["latest_orders", "order_history", "orders", "revenue"]
