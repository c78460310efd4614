"""Physical replication and backups."""

import time

import psycopg
import pytest

from harness.cluster import Cluster, value, wait_until
from harness.crashes import DIFFERENCE, SETTINGS, MixedLoad
from harness.tables import LAYOUTS, check_tables, fill
from harness.twins import Twins

SUMS_AGREE = "SELECT (SELECT sum(k) FROM ours) IS NOT DISTINCT FROM (SELECT sum(k) FROM oracle)"


@pytest.fixture(scope="module")
def primary(installation):
    with Cluster.temporary(installation, SETTINGS | {"wal_keep_size": "1GB", "autovacuum": "off"}) as primary:
        Twins.create_databases(primary)
        yield primary
        assert not primary.new_trouble()


@pytest.fixture
def twins(primary):
    with Twins.in_new_schema(primary) as twins:
        for layout in LAYOUTS:
            twins.run(f"CREATE TABLE {layout} (id int PRIMARY KEY, v text)")
            fill(twins, layout, layout, 3000, "g, md5(g::text)")
        yield twins


def test_a_standby_answers_while_the_primary_works_and_can_be_promoted(primary):
    load = MixedLoad(primary, seed=2)
    with primary.standby({"hot_standby_feedback": "on", "max_standby_streaming_delay": "200ms"}) as standby:
        answers = 0
        with load.running():
            deadline = time.monotonic() + 4
            while time.monotonic() < deadline or answers < 5:
                try:
                    with standby.connect() as connection:
                        assert value(connection, DIFFERENCE) == 0
                        assert value(connection, SUMS_AGREE)
                    answers += 1
                except psycopg.OperationalError as error:
                    assert "conflict with recovery" in str(error)
        standby.catch_up(primary)
        standby.run("pg_ctl", "promote")
        load.cluster = standby
        load.check(standby)
        load.crash_once()


def test_vacuum_cancels_a_standby_snapshot_that_needs_its_rows(twins, primary):
    with primary.standby({"max_standby_streaming_delay": 0}) as standby:
        for table in LAYOUTS:
            reader = twins.connect(standby).columnar
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            twins.columnar.execute(f"DELETE FROM {table} WHERE id > 100")
            standby.catch_up(primary)
            assert value(reader, f"SELECT count(*) FROM {table}") == 3000
            # Without the index pass and truncation, the table's own records must raise the conflict.
            twins.columnar.execute(f"VACUUM (INDEX_CLEANUP off, TRUNCATE false) {table}")
            standby.catch_up(primary)
            with pytest.raises(psycopg.OperationalError):
                reader.execute(f"SELECT count(*) FROM {table}")
        assert standby.read_log().count("conflict with recovery") >= len(LAYOUTS)


def test_a_standby_is_locked_out_only_while_the_file_is_cut(twins, primary):
    db = twins.columnar
    with primary.standby() as standby:
        db.execute("DELETE FROM stripes")
        size = "SELECT pg_relation_size('stripes')"
        full_size = value(db, size)
        with db.transaction():
            db.execute("SELECT pgcolumnar.vacuum('stripes')")
            standby.catch_up(primary)
            reader = twins.connect(standby).columnar
            reader.execute("SET lock_timeout = '5s'")
            assert value(reader, "SELECT count(*) FROM stripes") == 0
            assert value(reader, size) < full_size


def test_a_standby_reads_through_indexes_and_new_empty_tables(twins, primary):
    with primary.standby() as standby:
        twins.run("CREATE TABLE empty (id int)", "UPDATE stripes SET v = 'new' WHERE id % 9 = 0")
        standby.catch_up(primary)
        reader = twins.connect(standby)
        reader.run("TABLE empty", "SET enable_seqscan = off")
        reader.run(*(f"SELECT * FROM {table} WHERE id > 2000" for table in LAYOUTS))


def test_point_in_time_recovery(twins, primary):
    with Cluster.scratch(primary.installation) as restored:
        primary.back_up(restored)
        for table in LAYOUTS:
            twins.run(f"UPDATE {table} SET v = 'kept' WHERE id > 1000", f"VACUUM {table}")
        expected = {table: sorted(twins.run(f"TABLE {table}")) for table in LAYOUTS}
        primary.execute("SELECT pg_create_restore_point('before')")
        twins.run("DELETE FROM tail", "TRUNCATE stripes", "DROP TABLE packed", "VACUUM tail")
        restored.configure(
            {
                "restore_command": f"cp {primary.data}/pg_wal/%f %p",
                "recovery_target_name": "before",
                "recovery_target_action": "promote",
            }
        )
        restored.run("touch", restored.data / "recovery.signal")
        restored.start()
        with restored.connect() as connection:
            wait_until(lambda: not value(connection, "SELECT pg_is_in_recovery()"), "recovery has ended")
        copies = twins.connect(restored)
        assert {table: sorted(copies.run(f"TABLE {table}")) for table in LAYOUTS} == expected
        check_tables(copies)
