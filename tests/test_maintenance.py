"""VACUUM and autovacuum keep a table compact, online."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.cluster import Cluster, value, wait_until
from harness.tables import check_tables, fill

ROWS = "SELECT g, g % 10, md5(g::text) FROM generate_series({}, {}) g".format
STORED = "SELECT coalesce(sum({}), 0)::bigint FROM pgcolumnar.stats('t') WHERE kind = '{}'".format
FILE_SIZE = "SELECT pg_relation_size('t')"


@pytest.fixture(autouse=True)
def table(twins):
    twins.run("CREATE TABLE t (id int PRIMARY KEY, k int, v text)")


def test_each_layout_puts_rows_where_it_says(twins, db, layout):
    fill(twins, layout, "t", 3000, "g, g % 10, 'v' || g")
    assert value(db, STORED("row_count", "tail")) == {"tail": 3000, "stripes": 512, "packed": 0}[layout]


def test_vacuum_merges_small_stripes(twins, db):
    twins.run(*(f"INSERT INTO t {ROWS(start, start + 999)}" for start in range(1, 30_000, 1000)), "VACUUM t")
    assert db.execute("SELECT kind, row_count FROM pgcolumnar.stats('t')").fetchall() == [("stripe", 30_000)]
    check_tables(twins)


def test_vacuum_masks_a_few_dead_rows_and_rewrites_many(twins, db):
    twins.run(f"INSERT INTO t {ROWS(1, 100_000)}", "VACUUM t")
    full_size = value(db, STORED("size_bytes", "stripe"))
    twins.run("DELETE FROM t WHERE id % 100 = 0", "VACUUM t")
    assert value(db, STORED("deleted_row_count", "stripe")) == 1000
    twins.run("DELETE FROM t WHERE k < 7", "VACUUM t")
    assert value(db, STORED("deleted_row_count", "stripe")) == 0
    assert value(db, STORED("size_bytes", "stripe")) < 0.4 * full_size
    assert value(db, "SELECT reltuples FROM pg_class WHERE oid = 't_pkey'::regclass") == 30_000
    check_tables(twins)


def test_packing_keeps_tids(twins, db, layout):
    fill(twins, layout, "t", 3000, "g, g % 10, 'v' || g")
    tids = "SELECT ctid, id FROM t WHERE k >= 7 ORDER BY id"
    before = db.execute(tids).fetchall()
    twins.run("DELETE FROM t WHERE k < 7", "VACUUM t")
    db.execute("SELECT pgcolumnar.vacuum('t')")
    assert db.execute(tids).fetchall() == before


@pytest.mark.parametrize("emptying", ["COMMIT; DELETE FROM t", "ROLLBACK"])
def test_vacuum_returns_the_free_end_of_the_file(twins, db, emptying):
    twins.run("BEGIN", f"INSERT INTO t {ROWS(1, 150_000)}")
    full_size = value(db, FILE_SIZE)
    twins.run(emptying, "VACUUM t")
    assert value(db, FILE_SIZE) < full_size / 20
    twins.run(f"INSERT INTO t {ROWS(1, 1000)}")
    check_tables(twins)


def test_an_error_while_cutting_the_file_leaves_the_session_usable(twins, db, cluster):
    """That step runs in a subtransaction, and looks for a free-space map."""
    twins.run(f"INSERT INTO t {ROWS(1, 5000)}", "DELETE FROM t")
    unreadable = cluster.data / value(db, "SELECT pg_relation_filepath('t') || '_fsm'")
    unreadable.mkdir()
    for sql in "VACUUM t", "SELECT pgcolumnar.vacuum('t')":
        with pytest.raises(psycopg.Error, match=r"could not open file .*_fsm"):
            db.execute(sql)
        twins.run("TABLE t")
    unreadable.rmdir()
    twins.run("VACUUM t", f"INSERT INTO t {ROWS(1, 1000)}")
    check_tables(twins)


def test_a_rolling_window_stops_growing(twins, db):
    sizes = []
    for day in range(30):
        twins.run(f"INSERT INTO t {ROWS(day * 5000, day * 5000 + 4999)}")
        twins.run(f"DELETE FROM t WHERE id < {(day - 4) * 5000}", "VACUUM t")
        sizes.append(value(db, FILE_SIZE))
    assert max(sizes[20:]) <= 1.2 * max(sizes[:10])
    check_tables(twins)


def test_vacuum_freeze_advances_the_horizons(twins, db, layout):
    fill(twins, layout, "t", 3000, "g, g % 10")
    twins.run("BEGIN; SELECT FROM t FOR KEY SHARE; SAVEPOINT s; UPDATE t SET k = 0 WHERE k = 1; COMMIT")
    twins.run("VACUUM (FREEZE, TRUNCATE false) t")
    ages = "SELECT age(relfrozenxid), mxid_age(relminmxid) FROM pg_class WHERE oid = 't'::regclass"
    assert db.execute(ages).fetchall() == [(0, 0)]
    check_tables(twins)


def test_vacuum_reports_and_lets_others_work(twins, db):
    twins.run(f"INSERT INTO t {ROWS(1, 60_000)}", "DELETE FROM t WHERE k < 6")
    vacuumer, messages = twins.connect().columnar, []
    pid = vacuumer.info.backend_pid
    vacuumer.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    vacuumer.execute("SET vacuum_cost_delay = 1; SET vacuum_cost_limit = 1")
    with ThreadPoolExecutor(1) as pool:
        vacuum = pool.submit(vacuumer.execute, "VACUUM (VERBOSE, TRUNCATE false) t")
        progress = """SELECT count(*) FROM pg_stat_progress_vacuum JOIN pg_stat_activity USING (pid)
                      WHERE pid = %s AND heap_blks_total > 0 AND wait_event = 'VacuumDelay'"""
        wait_until(lambda: value(db, progress, pid), "VACUUM reports its progress and pauses", 20)
        for sql in "UPDATE t SET v = 'new' WHERE id % 100 = 7", "INSERT INTO t VALUES (0)", "TABLE t":
            assert not twins.start(sql)
            twins.finish()
        vacuum.result()
    # The 600 updated rows go too if the update commits before VACUUM's second pass begins.
    assert re.search(r"rows: (36000|36600) removed", " ".join(messages))
    check_tables(twins)


def test_a_trickled_table_becomes_columnar_by_itself(db):
    db.execute(
        f"""DO $$ BEGIN FOR i IN 0..5999 LOOP
                INSERT INTO t {ROWS("i * 10", "i * 10 + 9")}; COMMIT;
            END LOOP; END $$"""
    )
    assert value(db, STORED("row_count", "stripe")) > 30_000


def test_small_copies_into_partitions_become_columnar_by_themselves(db):
    db.execute("CREATE TABLE parent (LIKE t) PARTITION BY RANGE (id)")
    db.execute("ALTER TABLE parent ATTACH PARTITION t DEFAULT")
    for number in range(260):
        with db.cursor().copy("COPY parent FROM STDIN") as copy:
            copy.write_row((number, 0, "wide" * 1500))
    assert value(db, STORED("row_count", "tail")) < 10


def test_a_small_write_leaves_the_rewriting_of_large_stripes_to_vacuum(db):
    db.execute("SET pgcolumnar.stripe_row_limit = 5000")
    db.execute(f"INSERT INTO t {ROWS(1, 20_000)}")
    db.execute("DELETE FROM t WHERE k < 5")
    for number in range(260):
        db.execute(f"INSERT INTO t VALUES (-{number}, 0, repeat('wide', 1500))")
    assert value(db, STORED("row_count", "tail")) < 10
    assert value(db, STORED("deleted_row_count", "stripe")) >= 7500
    db.execute("VACUUM t")
    assert value(db, STORED("deleted_row_count", "stripe")) == 0


def test_autovacuum_cleans_and_analyzes(installation):
    with Cluster.temporary(installation, {"autovacuum_naptime": 1}) as server, server.connect() as db:
        # A session reports its statistics as it ends.
        server.execute(
            f"CREATE TABLE t (id, k, v) USING pgcolumnar AS {ROWS(1, 20_000)}; DELETE FROM t WHERE k < 7"
        )
        analyzed = (
            "SELECT autoanalyze_count > 0 AND n_dead_tup = 0 FROM pg_stat_user_tables WHERE relname = 't'"
        )
        wait_until(lambda: value(db, STORED("row_count", "stripe")) == 6000, "autovacuum has compacted", 30)
        wait_until(lambda: value(db, analyzed), "autovacuum has analyzed", 30)
        assert not server.new_trouble()
