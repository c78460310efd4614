"""Aggregates, grouping, DISTINCT and top-N in the engine."""

import pytest
from majors import needs
from native import nodes, run_native, steps

GROUPINGS = [
    "SELECT count(*) FROM events",
    "SELECT count(amount), count(city), count(tags), count(1) FROM events",
    "SELECT sum(kind), sum(amount), sum(big), sum(ratio), sum(level), sum(price), sum(exact) FROM events",
    "SELECT avg(kind), avg(amount), avg(big), avg(ratio), avg(level), avg(price), avg(exact) FROM events",
    "SELECT min(big), max(ratio), min(price), max(token), min(code), max(day), min(moment) FROM events",
    "SELECT bool_and(flag), bool_or(flag), every(id > 0) FROM events",
    "SELECT var_pop(amount), var_samp(price), stddev(kind), stddev_pop(big) FROM events",
    "SELECT count(*), sum(amount), avg(price), min(city), count(DISTINCT kind) FROM events WHERE id < 0",
    "SELECT count(*), max(id) FROM events WHERE current_user = 'nobody at all'",
    "SELECT count(DISTINCT amount), count(DISTINCT city), avg(DISTINCT price) FROM events",
    "SELECT sum(DISTINCT kind), sum(moment - '2020-01-01'), avg(kind * interval '1 day') FROM events",
    "SELECT kind, percentile_cont(0.9) WITHIN GROUP (ORDER BY amount) FROM events GROUP BY 1",
    "SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY day DESC) FROM events",
    "SELECT count(*) FILTER (WHERE flag), sum(100 / kind) FILTER (WHERE kind > 0) FROM events",
    "SELECT sum(price * amount), sum(amount + 1), max(length(city)) / 2 + count(*) FROM events",
    "SELECT kind, count(*), avg(amount), min(token) FROM events WHERE amount < 700 GROUP BY kind",
    "SELECT city, flag, count(DISTINCT amount), sum(price) FROM events GROUP BY 1, 2",
    "SELECT ratio, code, count(*) FROM events GROUP BY 1, 2",
    "SELECT price, count(*) FROM events GROUP BY 1",
    "SELECT token, big, count(*) FROM events GROUP BY 1, 2",
    "SELECT 1, id / 1000, id / 1000 + 1, date_trunc('year', moment) FROM events GROUP BY 1, 2, 3, 4",
    "SELECT count(*) FROM events WHERE id < 0 GROUP BY kind",
    "SELECT FROM events GROUP BY kind",
    "SELECT tags[1], sum(cardinality(tags)) FROM events WHERE tags @> '{1}' GROUP BY 1",
    "SELECT tableoid::regclass, count(*) FROM events GROUP BY tableoid",
    "SELECT city FROM events GROUP BY city HAVING avg(amount) > 500 AND min(token) < '01'",
    "SELECT kind FROM events GROUP BY kind HAVING 9 / min(kind) > 2 AND min(kind) > 0",
    "SELECT count(*) FROM events HAVING count(*) < 0",
    "SELECT kind, (SELECT sum(n) FROM generate_series(1, kind) n) FROM events GROUP BY kind",
    "SELECT kind FROM events GROUP BY 1 HAVING count(*) % 9 IN (SELECT generate_series(1, kind))",
    "SELECT kind, generate_series(1, 2), count(*) FROM events GROUP BY kind",
    "SELECT kind, rank() OVER (ORDER BY sum(amount)) FROM events GROUP BY kind",
    "SELECT sum(amount + (SELECT 5)) FROM events WHERE amount > (SELECT avg(amount) FROM events)",
    "SELECT n, (SELECT sum(amount * n) FROM events WHERE kind < 3) FROM generate_series(1, 4) n",
    "SELECT n, (SELECT max(token) FROM events WHERE kind = n AND n > 1) FROM generate_series(1, 4) n",
    "SELECT DISTINCT kind, upper(city) FROM events",
    "SELECT DISTINCT count(*) FROM events GROUP BY amount",
    "SELECT kind, flag, grouping(flag, kind), count(*), avg(price) FROM events GROUP BY ROLLUP (kind, flag)",
    "SELECT city, kind + 1, count(DISTINCT amount) FROM events GROUP BY CUBE (city, kind + 1)",
    "SELECT kind, count(*) FROM events WHERE id < 0 GROUP BY GROUPING SETS ((), (kind), ())",
    "SELECT kind, sum(kind) FROM events GROUP BY ROLLUP (kind) HAVING kind IS NULL OR grouping(kind) = 0",
    "SELECT kind, grouping(kind) FROM events GROUP BY kind",
    "WITH c AS MATERIALIZED (SELECT kind, count(*) n FROM events GROUP BY 1) SELECT * FROM c, c d",
    "SELECT percentile_cont('{0.5, 0, 1}'::float8[]) WITHIN GROUP (ORDER BY price) FROM events GROUP BY kind",
    "SELECT percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY day) FILTER (WHERE id < 0) FROM events",
    "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY (exact * 3)::numeric(9, 1)) FROM events",
    "SELECT DISTINCT * FROM (SELECT min(price) FROM events UNION ALL SELECT avg(price) FROM events) s",
    "SELECT count(*), sum(a) FROM (SELECT amount FROM events UNION ALL SELECT id + 1 FROM events) s(a)",
    "SELECT p FROM (SELECT price FROM events UNION ALL SELECT exact + 200 FROM events) s(p) GROUP BY 1",
]
TOP_NS = [
    "SELECT * FROM events WHERE token LIKE '%ab%' ORDER BY moment DESC LIMIT 10",
    "SELECT id FROM events ORDER BY amount NULLS FIRST, token DESC LIMIT 40 OFFSET 5",
    "SELECT id, ratio FROM events ORDER BY ratio DESC NULLS LAST, id LIMIT 60",
    "SELECT upper(token), tags FROM events ORDER BY price * 2, code, id LIMIT 5",
    "SELECT token FROM events WHERE id < 2000 ORDER BY 1 LIMIT 5000 OFFSET 1990",
    "SELECT id FROM events ORDER BY id LIMIT 5 OFFSET 30000",
    "SELECT id, (SELECT count(*) FROM generate_series(1, kind)) FROM events ORDER BY big LIMIT 3",
    "SELECT city, count(*) c, avg(price) FROM events GROUP BY 1 ORDER BY c DESC, 1 LIMIT 10",
    "SELECT amount FROM events GROUP BY 1 HAVING count(*) > 22 ORDER BY avg(big), 1 LIMIT 7 OFFSET 100",
    "SELECT DISTINCT city FROM events ORDER BY 1 DESC LIMIT 3",
    "SELECT kind, flag, count(*) FROM events GROUP BY CUBE (1, 2) ORDER BY 1 DESC, 2 LIMIT 5",
    "SELECT count(*) FROM events GROUP BY token LIMIT 10",
    "SELECT sum(id) FROM (SELECT id FROM events ORDER BY token LIMIT 500) s",
    "SELECT * FROM generate_series(1, 3) n, LATERAL (SELECT id FROM events ORDER BY id % n, id LIMIT 2) s",
]
SWITCHES = [
    "enable_custom_scan",
    "enable_qual_pushdown",
    "enable_bloom_filter",
    "enable_vectorization",
    "enable_compressed_execution",
    "enable_late_materialization",
]


@pytest.mark.parametrize("sql", GROUPINGS)
def test_grouping(events, sql):
    run_native(events, "aggregate", sql)


@pytest.mark.parametrize("sql", TOP_NS)
def test_top_n(events, sql):
    run_native(events, "top_n", sql)


@pytest.mark.parametrize("switch", SWITCHES)
def test_switch_changes_no_result(session, switch):
    session.run(f"SET pgcolumnar.{switch} = off")
    probes = [
        f"SELECT * FROM events WHERE {test}"
        for test in ("id < 50", "big = (SELECT max(big) FROM events)", "city = 'x'")
    ]
    for sql in [*probes, *GROUPINGS[:5], *GROUPINGS[15:18], *TOP_NS[:2], TOP_NS[7]]:
        session.run(sql)


def test_switches_take_effect(session):
    def scan_with(switch, condition):
        session.run("RESET ALL", f"SET search_path = {session.schema}", f"SET pgcolumnar.{switch} = off")
        return steps(session, f"SELECT count(token) FROM events WHERE {condition}", "scan", "ANALYZE")

    assert scan_with("enable_custom_scan", "true") == []
    assert scan_with("enable_qual_pushdown", "id = 5")[0]["Chunk Groups Skipped by Min/Max"] == 0
    assert (
        scan_with("enable_bloom_filter", "big = 4500000000000000001")[0][
            "Chunk Groups Skipped by Bloom Filter"
        ]
        == 0
    )
    assert scan_with("enable_compressed_execution", "true")[0]["Chunk Groups Answered from Metadata"] == 0
    assert scan_with("enable_bloom_filter", "true")[0]["Chunk Groups Answered from Metadata"] > 0
    assert scan_with("enable_vectorization", "true") and "ColumnarAggregate" not in session.plan(GROUPINGS[0])


def test_grouping_sets_keep_equal_keys_apart(events):
    events.run("SELECT kind, kind, count(*) FROM events GROUP BY ROLLUP (1, 2)")
    events.run("SELECT CASE WHEN true THEN kind END, kind, count(*) FROM events GROUP BY 1, ROLLUP (2)")


@needs(14)
def test_rescans_do_not_pile_up_memory(events):
    used = "SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'ExecutorState' AND n > 0"
    sql = f"""SELECT max(CASE WHEN n = 40000 THEN ({used}) END), sum((SELECT max(id) + n FROM events))
        FROM (SELECT generate_series(1, 40000) n) unstored"""
    assert steps(events, sql, "aggregate")
    [(used_bytes, _)] = events.columnar.execute(sql)
    assert used_bytes < 2 << 20


def test_aggregate_over_an_aggregate_is_one_run(events):
    totals = "SELECT count(*) n, sum(price) total FROM events GROUP BY amount"
    sql = f"SELECT n, count(*), max(total) FROM ({totals}) s GROUP BY n"
    outer, inner = steps(events, sql, "aggregate", "ANALYZE")
    assert "Threads" in outer and "Threads" not in inner
    assert inner["Actual Rows"] == 1000
    events.run(sql)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT kind, array_agg(id) FROM events GROUP BY 1", "array_agg"),
        ("SELECT string_agg(city, '') FROM events WHERE id < 5000", "string_agg"),
        ("SELECT tags, count(*) FROM events GROUP BY 1", "type or collation"),
        ("SELECT count(random()) FROM events", "volatile"),
        ("SELECT count(events) FROM events", "whole row"),
        ("SELECT id FROM events ORDER BY tags, id LIMIT 3", "sorted by PostgreSQL"),
        ("SELECT DISTINCT ON (kind) kind, id FROM events", "DISTINCT ON"),
        ("SELECT 1 AS one, count(*) FROM events GROUP BY ROLLUP (one)", ""),
    ],
)
def test_postgres_takes_over_what_is_not_native(events, sql, reason):
    [scan] = steps(events, sql, "scan")
    assert reason in "".join(scan.get("Not Native", []))
    events.run(sql)


def test_user_function_leaves_the_rest_native(session):
    session.run(
        "BEGIN",
        "CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * $1; END'",
    )
    sql = "SELECT twice(kind), sum(amount) FROM events WHERE twice(amount) > 100 GROUP BY 1"
    run_native(session, "aggregate", sql)
    assert "twice" in steps(session, sql, "aggregate")[0]["Not Native"][0]


def test_errors_of_rows_that_count(events):
    events.fails("SELECT sum(id * 100000) FROM events", "integer out of range")
    events.fails("SELECT kind FROM events GROUP BY 1 HAVING 1 / min(kind) > 0", "division by zero")
    events.fails("SELECT sum(level::float8 * 1e307) FROM events", "overflow")
    events.fails("SELECT id FROM events ORDER BY 1 / (id - 20000) LIMIT 1", "division by zero")
    events.run("SELECT sum(1 / (id - 7000)) FROM events")


def test_enums_follow_their_labels(session):
    session.run(
        "BEGIN",
        "CREATE TYPE mood AS ENUM ('sad', 'happy')",
        "ALTER TYPE mood ADD VALUE 'calm' BEFORE 'happy'",
        "COMMIT",
        "CREATE TEMP TABLE moods AS SELECT id, kind, (enum_range(NULL::mood))[id % 4] m FROM events",
    )
    median = "percentile_disc(0.5) WITHIN GROUP (ORDER BY m)"
    run_native(session, "aggregate", f"SELECT min(m), max(m), {median} FROM moods GROUP BY id % 8 / 2, kind")
    run_native(session, "top_n", "SELECT m, count(*) FROM moods GROUP BY 1 ORDER BY 1 DESC LIMIT 3")


def test_aggregates_need_permission(session):
    session.run(
        "BEGIN", "GRANT SELECT ON events TO pg_monitor", "REVOKE ALL ON FUNCTION sum(int) FROM PUBLIC"
    )
    session.run("SET LOCAL ROLE pg_monitor")
    session.fails("SELECT sum(amount) FROM events", "permission denied for aggregate")


@pytest.mark.parametrize(
    ("key", "memory", "scan_count"), [("city", "4MB", 2), ("id / 5", "4MB", 2), ("id", "64kB", 9)]
)
def test_rescans_reuse_groups_that_fit(session, key, memory, scan_count):
    groups = f"SELECT sum(amount) FROM events GROUP BY {key} HAVING sum(amount) > n * 110"
    outputs = f"n, ARRAY(SELECT unnest(ARRAY({groups})) ORDER BY 1), EXISTS ({groups})"
    sql = f"SELECT {outputs} FROM generate_series(1, 9) n"
    session.run(f"SET work_mem = '{memory}'")
    run_native(session, "aggregate", sql)
    assert steps(session, sql, "scan", "ANALYZE")[-1]["Actual Loops"] == scan_count


def test_columns_that_a_key_determines(session):
    session.run("BEGIN", "ALTER TABLE events ADD PRIMARY KEY (id)")
    run_native(session, "aggregate", "SELECT id, token, tags, count(*) FROM events GROUP BY id")


def test_generic_plans(session):
    session.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE total(int, int) AS SELECT kind + $1, sum(amount * $1) FROM events WHERE id > $2 GROUP BY 1",
        "PREPARE page(int8, int8) AS SELECT id FROM events WHERE kind = 1 ORDER BY token LIMIT $1 OFFSET $2",
    )
    for arguments in "1, 20000", "NULL, 5", "3, NULL":
        run_native(session, "aggregate", f"EXECUTE total({arguments})")
    for arguments in "5, 10", "5, NULL", "NULL, 3000", "0, 0", "9223372036854775807, 3000":
        run_native(session, "top_n", f"EXECUTE page({arguments})", ordered=True)
    session.fails("EXECUTE page(-1, 0)", "must not be negative")


def test_cached_plan_follows_a_replaced_function(session):
    create = (
        "CREATE OR REPLACE FUNCTION pg_temp.f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + {}'"
    )
    session.run(create.format(1), "PREPARE q AS SELECT sum(pg_temp.f(amount)) FROM events", "EXECUTE q")
    session.run(create.format(2), "EXECUTE q")


def test_plan_runs_in_a_parallel_worker(session):
    [(setting,)] = session.run(
        "SELECT name FROM pg_settings WHERE name IN ('force_parallel_mode', 'debug_parallel_query')"
    )
    session.run(f"SET {setting} = on")
    for sql in GROUPINGS[37], GROUPINGS[39], TOP_NS[8]:
        assert nodes(session, sql)[0]["Node Type"] == "Gather"
        session.run(sql)


def test_cursor_over_a_native_plan(session):
    session.run(
        "BEGIN", f"DECLARE c SCROLL CURSOR WITH HOLD FOR {TOP_NS[7]}", "FETCH 4 c", "FETCH BACKWARD 2 c"
    )
    session.run("COMMIT", "FETCH ALL c")


def test_native_work_does_not_trigger_jit(session):
    [top, *_] = nodes(session, "SELECT kind, count(*) FROM events GROUP BY 1 ORDER BY 1", "COSTS ON")
    session.run(f"SET jit_above_cost = {top['Total Cost'] / 2}")
    [cheaper, *_] = nodes(session, "SELECT kind, count(*) FROM events GROUP BY 1 ORDER BY 1", "COSTS ON")
    assert cheaper["Total Cost"] <= top["Total Cost"] / 2 + 0.01
