"""The columnar scan under PostgreSQL's own nodes."""

import pytest
from majors import since
from native import nodes, run_native, small_stripes, steps


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM events WHERE kind = 3",
        "SELECT FROM events WHERE amount > 990",
        "SELECT token, id, token FROM events WHERE city LIKE 'city 1%' AND amount < 50",
        "SELECT id + 1, upper(city), 7 FROM events WHERE price BETWEEN 10 AND 11",
        "SELECT events FROM events WHERE id % 1000 = 0",
        "SELECT id FROM events WHERE events IS NOT NULL AND amount = 5",
        "SELECT id, tableoid::regclass FROM events WHERE amount IS NULL OR id IN (1, 7000, 24000)",
        "SELECT id FROM events WHERE tags @> '{2}' AND amount < 10",
        "SELECT id FROM events WHERE amount < 10 AND random() < 2",
        "SELECT id FROM events WHERE moment > now() OR day < current_date - 100000 OR id = 5",
        "SELECT id FROM events WHERE amount = (SELECT max(n) FROM generate_series(1, 9) n)",
        "SELECT id FROM events WHERE kind = 1 AND amount NOT IN (SELECT generate_series(0, 990))",
        "SELECT id FROM events WHERE current_user = 'nobody at all' AND kind = 1",
        "SELECT id, xmax, age(xmin) >= 0 FROM events WHERE amount = 77 AND id > 12000",
    ],
)
def test_rows_come_in_table_order(events, sql):
    run_native(events, "scan", sql, ordered=True)


def test_ctid_finds_the_row_again(events):
    found = events.columnar.execute("SELECT ctid::text, id FROM events WHERE id % 3999 = 0 OR id = 24000")
    for ctid, key in found.fetchall():
        assert events.columnar.execute(f"SELECT id FROM events WHERE ctid = '{ctid}'").fetchall() == [(key,)]


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("id BETWEEN 100 AND 200", "Min/Max"),
        ("id IN (5, 6) OR id > 23000", "Min/Max"),
        ("day = (SELECT date '2020-01-02')", "Min/Max"),
        ("moment < now() - interval '1000 years'", "Min/Max"),
        ("id IS NULL", "Min/Max"),
        ("big = 4500000000000000001", "Bloom Filter"),
    ],
)
def test_explain_counts_skipped_groups(events, condition, reason):
    [scan] = steps(events, f"SELECT token FROM events WHERE {condition}", "scan", "ANALYZE")
    assert scan[f"Chunk Groups Skipped by {reason}"] >= 15
    assert scan["Chunk Groups Read"] <= 5
    assert "token" in scan["Columns"] and len(scan["Columns"]) == 2


def test_explain_tells_what_is_not_native(events):
    [scan] = steps(events, "SELECT id FROM events WHERE kind = 1 AND tags @> '{2}'", "scan")
    assert scan["Native Filter"] == ["(kind = 1)"]
    assert "@>" in scan["Filter"] and "@>" in scan["Not Native"][0]


def test_no_error_for_rows_past_a_limit(session):
    session.run("SET pgcolumnar.scan_setup_cost = 0")
    run_native(session, "scan", "SELECT id FROM events WHERE 100 / (id - 50) < 0 LIMIT 49", ordered=True)
    session.fails("SELECT id FROM events WHERE 100 / (id - 50) < 0 LIMIT 50", "division by zero")
    session.run("SELECT id FROM events WHERE 100 / (id - 7000) > 0")


def test_volatile_conditions_run_once_a_row(session):
    session.run(
        "CREATE TEMP SEQUENCE calls", "SELECT count(*) FROM events WHERE kind = 2 AND nextval('calls') > 0"
    )
    session.run("SELECT currval('calls')")


def test_rescans_see_new_parameters(events):
    subquery = "SELECT array_agg(id) FROM events WHERE amount = n AND city > 'city ' || n"
    run_native(events, "scan", f"SELECT n, ({subquery}) FROM generate_series(1, 9) n")
    lateral = "SELECT id FROM events WHERE token > (SELECT md5('x')) AND amount = n OFFSET 0"
    run_native(events, "scan", f"SELECT * FROM generate_series(1, 5) n, LATERAL ({lateral}) s")


def test_generic_plan_prunes_by_its_parameters(session):
    session.run("SET plan_cache_mode = force_generic_plan")
    session.run("PREPARE q(int, text) AS SELECT id FROM events WHERE id < $1 AND city = $2")
    for arguments in "300, 'city 1'", "NULL, 'city 1'", "9000, 'city 2'":
        run_native(session, "scan", f"EXECUTE q({arguments})")
    [scan] = steps(session, "EXECUTE q(300, 'city 1')", "scan", "ANALYZE")
    assert scan["Chunk Groups Read"] == 1


@pytest.mark.parametrize("scroll", ["", "SCROLL"])
@pytest.mark.parametrize("start", ["FETCH 1500", "MOVE ALL", "FETCH 0"])
def test_cursor_reads_backwards(session, scroll, start):
    declare = f"DECLARE c {scroll} CURSOR FOR SELECT id, city FROM events WHERE kind = 1 AND tags[1] = 1"
    assert steps(session, declare, "scan")
    session.run("BEGIN", declare, f"{start} c")
    for move in "BACKWARD 3", "5", "ABSOLUTE 700", "PRIOR", "LAST", "BACKWARD ALL", "2":
        session.run(f"FETCH {move} c")


@pytest.mark.parametrize("lock", ["", "FOR UPDATE"])
def test_where_current_of(session, lock):
    declare = f"DECLARE c NO SCROLL CURSOR FOR SELECT city FROM events WHERE amount = 42 {lock}"
    assert steps(session, declare, "scan")
    session.run("BEGIN", declare, "FETCH 3 c", "UPDATE events SET kind = 9 WHERE CURRENT OF c RETURNING id")
    session.run("FETCH c", "DELETE FROM events WHERE CURRENT OF c RETURNING id")


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE events SET city = 'x' WHERE amount = 42 RETURNING id, token",
        "DELETE FROM events WHERE token LIKE 'ab%' RETURNING id",
        "SELECT id FROM events WHERE amount = 42 FOR UPDATE",
        *since(
            15, "MERGE INTO events USING generate_series(1, 9000, 9) n ON id = n WHEN MATCHED THEN DELETE"
        ),
    ],
)
def test_changes_search_with_the_columnar_scan(session, sql):
    session.run("BEGIN")
    run_native(session, "scan", sql)
    session.run("SELECT count(*), sum(id), count(DISTINCT city) FROM events")


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE t SET b = b + 1 WHERE b < 3 RETURNING *",
        "SELECT * FROM t WHERE b < 3 FOR UPDATE",
        "UPDATE t SET b = u.b FROM t u WHERE u.a = t.a + 1 AND t.b < 3 AND u.b < 9 RETURNING *",
        "UPDATE t SET b = s.n FROM (SELECT count(*) n FROM t) s WHERE b < 3 RETURNING *",
    ],
)
def test_changed_rows_are_checked_again(twins, sql):
    twins.run("CREATE TABLE t AS SELECT a, a AS b FROM generate_series(1, 5000) a", "ANALYZE t")
    other = twins.connect()
    twins.run("BEGIN", "UPDATE t SET b = CASE a WHEN 1 THEN 100 ELSE 0 END WHERE a < 3")
    assert steps(other, sql, "scan") and other.start(sql)
    twins.run("COMMIT")
    assert len(other.finish().rows) == 1


def test_added_and_dropped_columns(twins):
    small_stripes(twins)
    twins.run(
        "CREATE TABLE t AS SELECT a, 'gone' AS b FROM generate_series(1, 6000) a",
        "INSERT INTO t VALUES (0, 'tail')",
        "ALTER TABLE t DROP b, ADD c text DEFAULT 'old', ADD d int",
        "INSERT INTO t SELECT a, 'new', a FROM generate_series(1, 3000) a",
    )
    run_native(twins, "scan", "SELECT t, c, d FROM t WHERE a % 500 = 0 AND c <> 'x'")
    run_native(twins, "aggregate", "SELECT c, count(d), count(*) FROM t GROUP BY c")


def test_barrier_conditions_run_first(session):
    session.run(
        "BEGIN",
        "CREATE FUNCTION leak(int) RETURNS bool COST 0.0001 STABLE LANGUAGE plpgsql"
        " AS 'BEGIN RAISE NOTICE ''%'', $1; RETURN true; END'",
        "CREATE VIEW visible WITH (security_barrier) AS SELECT * FROM events WHERE tags[1] = 0 AND id < 20",
        "SELECT id FROM visible WHERE leak(id)",
        "SELECT count(*) FROM visible WHERE leak(id)",
        "SELECT count(*) FROM visible WHERE 1 / (id % 3 - 1) < 0",
        "CREATE POLICY thirds ON events USING (tags[1] = 0 AND id < 20)",
        "ALTER TABLE events ENABLE ROW LEVEL SECURITY",
        "GRANT SELECT ON events TO pg_monitor",
        "SET LOCAL ROLE pg_monitor",
    )
    for output, kind in ("id", "scan"), ("count(*)", "aggregate"):
        run_native(session, kind, f"SELECT {output} FROM events WHERE leak(id) AND day > '2000-01-01'")
        run_native(session, kind, f"SELECT {output} FROM events WHERE 1 / (id % 3 - 1) < 0")


def test_parallel_workers_share_the_scan(session):
    for setting in "parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size":
        session.run(f"SET {setting} = 0")
    sql = "SELECT bit_or(id::bit(16)), count(*) FROM events WHERE id > 2000 AND md5(token) <> ''"
    [scan] = steps(session, sql, "scan", "ANALYZE")
    assert scan["Parallel Aware"] and scan["Chunk Groups Skipped by Min/Max"] == 2
    session.run(sql)
    session.run("SET enable_material = off")
    session.run(f"SELECT * FROM ({sql}) s RIGHT JOIN (VALUES (1), (2), (3)) v ON true")


def test_index_for_few_rows_and_scan_for_many(session):
    session.run("BEGIN", "CREATE INDEX ON events (id)")
    assert "Index" in session.plan("SELECT token FROM events WHERE id = 5")
    assert "Columnar" not in session.plan("SELECT max(token) FROM events WHERE id BETWEEN 5 AND 9")
    assert steps(session, "SELECT token FROM events WHERE id > 9000", "scan")
    assert steps(session, "SELECT token FROM events WHERE amount + kind > 5000 LIMIT 1", "scan")
    session.run("SET LOCAL enable_seqscan = off")
    assert "Index" in session.plan("SELECT token FROM events WHERE id > 9000")


def test_tiny_table_keeps_the_seq_scan(twins):
    twins.run("CREATE TABLE t AS SELECT generate_series(1, 50) a", "ANALYZE t")
    assert [node["Node Type"] for node in nodes(twins, "SELECT sum(a) FROM t")] == ["Aggregate", "Seq Scan"]


def test_first_query_of_a_session_is_native(session):
    assert steps(session, "SELECT count(*) FROM events", "aggregate")
