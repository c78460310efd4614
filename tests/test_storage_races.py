"""Sequences that depend on what is logged when, or on who still holds an address."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.cluster import Cluster, value, wait_until

BY_INDEX = {"enable_seqscan": "off", "enable_bitmapscan": "off", "pgcolumnar.enable_custom_scan": "off"}


def test_an_index_keeps_a_row_whose_asynchronous_deletion_a_crash_undoes(installation):
    settings = {
        "autovacuum": "off",
        "wal_writer_delay": "10s",
        "bgwriter_delay": "10s",
        "shared_buffers": "1MB",
    }
    with Cluster.temporary(installation, settings) as server:
        server.stop()
        server.run("pg_checksums", "--disable", "--no-sync", "-D", server.data)
        server.start()
        server.execute(
            "CREATE TABLE t (id int PRIMARY KEY) USING pgcolumnar",
            "INSERT INTO t SELECT generate_series(1, 100)",
            "CREATE TABLE crowd AS SELECT generate_series(1, 100000) AS id",
            "CREATE INDEX ON crowd (id)",
            "VACUUM FREEZE",
            "CHECKPOINT",
        )
        with server.connect(settings=BY_INDEX | {"synchronous_commit": "off"}) as db:
            db.execute("DELETE FROM t WHERE id = 5")
            for _ in range(2):
                assert value(db, "SELECT count(*) FROM t WHERE id = 5") == 0
            for _ in range(3):
                db.execute("SELECT count(*) FROM crowd WHERE id > 0")
            server.crash()
        with server.connect() as scan, server.connect(settings=BY_INDEX) as index:
            assert value(index, "SELECT count(*) FROM t WHERE id = 5") == value(
                scan, "SELECT count(*) FROM t WHERE id + 0 = 5"
            )


def test_interleaved_bulk_deletes_reach_a_standby_whole(installation):
    settings = {"autovacuum": "off", "fsync": "off", "wal_consistency_checking": "generic"}
    with Cluster.temporary(installation, settings) as primary, primary.standby() as standby:
        primary.execute("CREATE TABLE t USING pgcolumnar AS SELECT generate_series(0, 29999) AS id")

        def delete(remainder):
            with primary.connect() as db:
                for start in range(0, 30000, 3000):
                    db.execute("BEGIN")
                    db.execute(f"DELETE FROM t WHERE id / 3000 = {start // 3000} AND id % 6 = {remainder}")
                    db.execute("COMMIT" if remainder % 2 else "ROLLBACK")

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(delete, range(6)))
        standby.catch_up(primary)
        standby.run("pg_ctl", "promote")
        with standby.connect() as db:
            db.execute("INSERT INTO t VALUES (-2)")
            db.execute("INSERT INTO t SELECT -2 * generate_series(2, 50000)")
            db.execute("SELECT pgcolumnar.verify('t')")
            assert (
                db.execute("SELECT count(*), count(*) FILTER (WHERE id % 2 = 0) FROM t").fetchone()
                == (65000,) * 2
            )


def test_a_bulk_delete_is_logged_by_the_time_it_commits(installation):
    endings = {"committed": "COMMIT", "prepared": "PREPARE TRANSACTION 'bulk'", "unfinished": "SELECT"}
    with Cluster.temporary(installation, {"max_prepared_transactions": 1}) as server:
        sessions = {table: server.connect() for table in endings}
        for table, db in sessions.items():
            db.execute(f"CREATE TABLE {table} USING pgcolumnar AS SELECT generate_series(1, 20000) AS id")
            db.execute("BEGIN")
            db.execute(f"DELETE FROM {table} WHERE id % 2 = 0 AND id <= 10000")
        server.execute("CHECKPOINT")
        for table, db in sessions.items():
            db.execute(f"SAVEPOINT s; DELETE FROM {table} WHERE id > 15000; ROLLBACK TO s")
            db.execute(f"DELETE FROM {table} WHERE id > 19000")
            db.execute(endings[table])
        server.crash()
        for db in sessions.values():
            db.close()
        with server.connect() as db:
            db.execute("COMMIT PREPARED 'bulk'")
            assert [value(db, f"SELECT count(*) FROM {table}") for table in endings] == [14000, 14000, 20000]
            db.execute("SELECT pgcolumnar.vacuum_full()")
            assert [value(db, f"SELECT count(*) FROM {table}") for table in endings] == [14000, 14000, 20000]


def test_an_old_snapshot_sees_a_refreshed_view_and_a_frozen_copy(twins):
    twins.run("CREATE MATERIALIZED VIEW v AS SELECT generate_series(1, 10) AS g", "CREATE TABLE t (g int)")
    old = twins.connect()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twins.run("REFRESH MATERIALIZED VIEW v")
    twins.run("BEGIN", "TRUNCATE t", "COPY t FROM PROGRAM 'seq 2000' (FREEZE)", "COMMIT")
    old.run("SELECT count(*) FROM v", "SELECT count(*) FROM t", "COMMIT")


def test_a_cursor_keeps_a_temporary_table_s_packed_pages(cluster, db):
    rows = "SELECT g, md5(g::text) FROM generate_series(1, 50000) g"
    db.execute(f"CREATE TEMP TABLE t AS {rows}")
    db.execute("BEGIN; DECLARE c SCROLL CURSOR FOR TABLE t; FETCH 1 FROM c; SELECT pgcolumnar.vacuum('t')")
    cluster.execute("SELECT txid_current()", "SELECT txid_current()")
    db.execute(f"INSERT INTO t {rows}")
    assert len(db.execute("FETCH ALL FROM c").fetchall()) == 49999
    db.execute("ROLLBACK")


def test_vacuum_runs_index_expressions_as_the_owner(db):
    db.execute("""
        CREATE ROLE index_owner;
        CREATE FUNCTION guarded(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT current_user = 'index_owner' OR current_setting('test.is_setup') = 'on';
            RETURN $1;
        END $$;
        SET test.is_setup = on;
        CREATE TABLE t (id int, v text);
        CREATE INDEX summary ON t USING brin (guarded(id)) WITH (pages_per_range = 1);
        INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 5000) g;
        ALTER TABLE t OWNER TO index_owner;
        SET test.is_setup = off""")
    db.execute("SELECT pgcolumnar.vacuum('t')")
    assert value(db, "SELECT brin_summarize_new_values('summary')") == 0
    db.execute("DROP TABLE t; DROP ROLE index_owner")


def test_serializable_updates_of_different_keys_do_not_conflict(twins):
    twins.run(
        "CREATE TABLE t (id int PRIMARY KEY, code text UNIQUE, balance int)",
        "INSERT INTO t SELECT g, g, 0 FROM generate_series(1, 20) g",
    )
    sessions = {1: twins.connect(), 2: twins.connect()}
    for key, session in sessions.items():
        session.run(
            "SET enable_seqscan = off",
            "BEGIN ISOLATION LEVEL SERIALIZABLE",
            f"SELECT * FROM t WHERE id = {key}",
        )
    for key, session in sessions.items():
        session.run(f"UPDATE t SET balance = balance + 1 WHERE id = {key}")
    for session in sessions.values():
        session.run("COMMIT", "SELECT * FROM t WHERE id < 3", "SELECT * FROM t WHERE code = '2'")
    twins.fails("INSERT INTO t VALUES (1)", "23505")


def test_a_crash_during_a_table_s_first_write_leaves_it_empty(installation):
    with Cluster.temporary(installation, {"wal_writer_delay": "10s", "autovacuum": "off"}) as server:
        server.execute("CREATE TABLE t (id int) USING pgcolumnar")
        db = server.connect()
        db.execute("BEGIN; INSERT INTO t SELECT generate_series(1, 1000)")
        server.crash()
        db.close()
        with server.connect() as db:
            db.execute("INSERT INTO t VALUES (1)")
            assert value(db, "SELECT count(*) FROM t") == 1


def test_a_bulk_change_that_fails_in_a_savepoint_lets_go_of_the_file(twins):
    failing = "DELETE FROM t WHERE 1 / (90 - id) >= 0"
    twins.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 100)")
    twins.run("BEGIN", "SAVEPOINT s", "TRUNCATE t", "INSERT INTO t SELECT generate_series(1, 100)")
    twins.fails(failing, "22012")
    twins.run("ROLLBACK TO s", "SET enable_seqscan = off", "DELETE FROM t WHERE id = 5", "TABLE t", "COMMIT")

    twins.run("BEGIN", "SAVEPOINT s")
    twins.fails(failing, "22012")
    twins.run("ROLLBACK TO s")
    twins.connect().run("VACUUM FULL t")
    twins.run("DELETE FROM t WHERE id = 6", "COMMIT", "TABLE t")


@pytest.mark.parametrize("last_row", [600, 2001, 10500])
def test_ending_a_session_between_the_rows_of_a_load_is_no_crash(twins, db, last_row):
    """While its first stripe fills, and while helpers encode one."""
    db.execute("CREATE TABLE t (v text)")
    victim = twins.connect().columnar
    victim.execute("SET pgcolumnar.stripe_row_limit = 2000")
    ends = f"CASE WHEN g = {last_row} THEN pg_terminate_backend(pg_backend_pid()) END"
    with pytest.raises(psycopg.errors.AdminShutdown):
        victim.execute(f"INSERT INTO t SELECT concat(md5(g::text), {ends}) FROM generate_series(1, 20000) g")
    db.execute("LOCK t; SELECT pgcolumnar.verify('t')")
    assert value(db, "SELECT count(*) FROM t") == 0


def test_ending_a_session_in_the_middle_of_a_write_is_no_crash(twins, db):
    """A writer reads its table's options as it starts to buffer, so a lock on those holds it there."""
    db.execute("CREATE TABLE t (id int)")
    victim = twins.connect().columnar
    pid = victim.info.backend_pid
    with ThreadPoolExecutor(1) as pool, db.transaction():
        db.execute("LOCK pgcolumnar.options")
        load = pool.submit(victim.execute, "INSERT INTO t SELECT generate_series(1, 20000)")
        wait_until(lambda: value(db, "SELECT pg_blocking_pids(%s)", pid), "the load waits")
        db.execute("SELECT pg_terminate_backend(%s)", [pid])
        assert isinstance(load.exception(), psycopg.errors.AdminShutdown)
    db.execute("LOCK t; SELECT pgcolumnar.verify('t')")
    assert value(db, "SELECT count(*) FROM t") == 0


def test_a_top_n_reads_stripes_that_were_packed_after_it_listed_them(twins):
    twins.run(
        "SET pgcolumnar.stripe_row_limit = 2000",
        "CREATE TABLE t AS SELECT g AS id, g % 7 AS k FROM generate_series(1, 40000) g",
        "DELETE FROM t WHERE id % 3 = 0 OR id BETWEEN 30000 AND 36000",
        "CREATE FUNCTION gate(int) RETURNS bool STABLE LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END'",
        "SELECT pg_advisory_lock(1)",
    )
    reader, query = twins.connect(), "SELECT id FROM t WHERE gate(k) ORDER BY id LIMIT 30 OFFSET 19000"
    assert "ColumnarTopN" in reader.plan(query)
    assert reader.start(query)
    twins.columnar.execute("SET pgcolumnar.stripe_row_limit = 3000; SELECT pgcolumnar.vacuum('t')")
    twins.run("DELETE FROM t WHERE id % 3 = 1", "SELECT pg_advisory_unlock(1)")
    reader.finish()


def test_a_bulk_delete_that_fails_with_its_page_locked_leaves_its_savepoint(twins):
    """The 50th row's conflict is found under the lock of the leaf that the savepoint's abort has to log."""
    twins.run(
        "CREATE TABLE t AS SELECT generate_series(1, 100) AS id",
        "CREATE INDEX ON t (id)",
        "CREATE TABLE other (id int)",
    )
    rival = twins.connect()
    twins.run("BEGIN ISOLATION LEVEL SERIALIZABLE", "TABLE other")
    rival.run("SET enable_seqscan = off", "BEGIN ISOLATION LEVEL SERIALIZABLE")
    rival.run("SELECT * FROM t WHERE id = 50", "INSERT INTO other VALUES (1)", "COMMIT")
    twins.run("SAVEPOINT s")
    twins.fails("DELETE FROM t", "40001")
    twins.run("ROLLBACK TO s")
    rival.run("DELETE FROM t WHERE id = 1")
    twins.run("ROLLBACK", "TABLE t")
