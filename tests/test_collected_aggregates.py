"""Aggregates that keep a group's values: percentiles of any type, and those that PostgreSQL computes."""

import pytest
from native import load_events, run_native, steps

CALLS = [
    *(
        f"percentile_disc(0.3) WITHIN GROUP (ORDER BY {value})"
        for value in ("exact", "city DESC", "token", "code", "moment - '2021-01-01'", "price / 3")
    ),
    "percentile_disc(ARRAY[0, 0.5, 1]) WITHIN GROUP (ORDER BY token) FILTER (WHERE flag)",
    "percentile_cont(0.37) WITHIN GROUP (ORDER BY moment - '2021-01-01')",
    "percentile_cont(NULL::float8) WITHIN GROUP (ORDER BY level)",
    "mode() WITHIN GROUP (ORDER BY city DESC)",
    "rank(500, 'c2') WITHIN GROUP (ORDER BY amount, code::text)",
    "string_agg(DISTINCT city, ', ' ORDER BY city DESC)",
    "md5(string_agg(token, city ORDER BY id) FILTER (WHERE amount > 900))",
    "array_agg(DISTINCT amount % 5)",
    "array_agg(DISTINCT tags)",
    "md5(jsonb_agg(ROW(id, city) ORDER BY id)::text)",
    "mode() WITHIN GROUP (ORDER BY price) FILTER (WHERE flag), mode() WITHIN GROUP (ORDER BY level)",
    "count(DISTINCT (city, amount)), count(DISTINCT (code, price, ratio)) FILTER (WHERE flag)",
    "round(corr(id, amount)::numeric, 6), round(regr_slope(id, price)::numeric, 3)",
    "bit_or(amount), regr_count(level, ratio), count(DISTINCT city)",
    "product(DISTINCT kind + 1)",
    "sum(ratio ORDER BY id)",
]


@pytest.fixture
def events(twins):
    twins.run("CREATE AGGREGATE product(int) (sfunc = int4mul, stype = int)")
    return load_events(twins)


def test_calls(events):
    for call in CALLS:
        for rest in "", "WHERE id + 0 < 0", "GROUP BY ROLLUP (kind, flag)", "GROUP BY id / 9":
            run_native(events, "aggregate", f"SELECT {call}, sum(price) FROM events {rest}")


def test_lists_spill(events):
    events.columnar.execute("SET pgcolumnar.max_memory = '1MB'; SET work_mem = '64kB'")
    sql = "SELECT id % 9000, string_agg(token, '' ORDER BY id) FROM events GROUP BY 1"
    [step] = steps(events, sql, "aggregate", "ANALYZE")
    assert step["Bytes Spilled"] > 0
    assert "string_agg(text,text) runs in PostgreSQL" in step["Not Native"][0]
    events.run(sql)


def test_rescans_parameters_and_errors(events):
    events.run(
        "SELECT (SELECT array_agg(DISTINCT kind + n) FROM events WHERE id < n) FROM generate_series(0, 4) n",
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE middle(float8) AS SELECT percentile_cont($1) WITHIN GROUP (ORDER BY level) FROM events",
        "EXECUTE middle(0.25)",
    )
    events.fails("EXECUTE middle(2)", "is not between 0 and 1")
    events.fails("SELECT product(DISTINCT id) FROM events", "integer out of range")


def test_the_order_of_arrival_is_kept_where_it_shows(events):
    sql = "SELECT kind, md5(string_agg(token, '')) FROM events GROUP BY 1"
    assert not steps(events, sql, "aggregate")


def test_wide_values_that_may_not_fit_are_left_to_a_sort(twins):
    twins.run(
        "CREATE TABLE t AS SELECT i, repeat(md5(i::text), 30) AS v FROM generate_series(1, 9000) i",
        "ANALYZE t",
    )
    sql = "SELECT length(string_agg(v, '' ORDER BY i)) FROM t"
    run_native(twins, "aggregate", sql)
    twins.columnar.execute("SET pgcolumnar.max_memory = '4MB'")
    assert not steps(twins, sql, "aggregate")
