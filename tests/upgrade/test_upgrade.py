"""pg_upgrade from the installation $OLD_PG_CONFIG to the one under test."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cluster import Cluster, value
from harness.tables import LAYOUTS, check_tables, fill
from harness.twins import METHODS, Twins


def write_tables(twins):
    other = twins.connect()
    for table in LAYOUTS:
        twins.run(f"CREATE TABLE {table} (id int PRIMARY KEY, v text, n numeric)")
        fill(twins, table, table, 3000, "g, repeat(md5(g::text), 1 + 400 * (g % 500 = 0)::int), g * 0.50")
        twins.run(f"DELETE FROM {table} WHERE id % 7 = 0", f"ALTER TABLE {table} ADD later int DEFAULT 5")
        # A locker and an updater together leave multixacts behind.
        other.run("BEGIN", f"SELECT FROM {table} WHERE id > 2000 FOR KEY SHARE")
        twins.run(f"UPDATE {table} SET n = -n WHERE id % 3 = 0")
        other.run("COMMIT", f"BEGIN; INSERT INTO {table} SELECT -id FROM {table}; ROLLBACK")
    twins.run("CREATE UNLOGGED TABLE unlogged AS TABLE stripes", "CREATE TABLE empty (id int)")
    twins.columnar.execute("SELECT pgcolumnar.set_options('stripes', stripe_row_limit => 2000)")


@pytest.mark.parametrize("mode", ["copy", "link"])
def test_upgrade(installation, mode):
    old_installation = replace(installation, bin=Path(os.environ["OLD_PG_CONFIG"]).parent)
    with Cluster.temporary(old_installation) as old, Cluster.scratch(installation) as new:
        Twins.create_databases(old)
        with Twins.in_new_schema(old) as twins:
            write_tables(twins)
            old_version = twins.heap.info.server_version
        # Recent minor releases give every column, heap's too, an option that a new major from before them
        # refuses to restore. The tables here set no column option of their own.
        for database in "postgres", *METHODS:
            old.execute(
                "UPDATE pg_attribute SET attoptions = NULL WHERE attoptions IS NOT NULL", database=database
            )
        old.stop()
        new.initialize()
        directories = f"--old-bindir={old_installation.bin} --old-datadir={old.data} --new-datadir={new.data}"
        try:
            new.run("pg_upgrade", f"--{mode}", "--no-sync", *directories.split())
        finally:
            for log in new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log"):
                print(log.read_text()[-1500:])
        new.start()

        twins = twins.connect(new)
        assert twins.heap.info.server_version // 10000 > old_version // 10000
        for table in LAYOUTS:
            assert twins.run(f"TABLE {table}", f"SELECT * FROM {table} WHERE id = 2502 FOR UPDATE")
            twins.run(f"UPDATE {table} SET later = id WHERE id > 1000", f"INSERT INTO {table} VALUES (0)")
        check_tables(twins)
        twins.run("VACUUM FULL stripes")
        assert value(twins.columnar, "SELECT max(row_count) FROM pgcolumnar.stats('stripes')") == 2000
        assert not new.new_trouble()
