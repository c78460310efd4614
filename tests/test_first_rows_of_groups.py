"""DISTINCT ON and bounded ranks, whose sorts get only the rows that may come first in their groups."""

import itertools

import pytest
from majors import needs
from native import load_events, run_native, steps

GROUPS = ["kind", "city", "code, flag", "ratio", "exact", "id / 20", "lower(city), kind % 3"]
ORDERS = [
    "id DESC",
    "amount, id",
    "amount DESC, id",
    "price DESC NULLS LAST, id",
    "ratio NULLS FIRST, id",
    "exact DESC, id",
    "big DESC",
    "moment - '2020-03-01' DESC",
]


@pytest.fixture
def events(twins):
    return load_events(twins)


def test_distinct_on(events):
    for groups, order in itertools.product(GROUPS, ORDERS):
        sql = f"SELECT DISTINCT ON ({groups}) id, token, price, tags FROM events ORDER BY {groups}, {order}"
        run_native(events, "top_n", sql)


@needs(15)
def test_bounded_ranks(events):
    bounds = itertools.cycle(["n = 1", "n <= 3", "n < 5", "2 >= n", "n = 100"])
    for groups, order in itertools.product(GROUPS, ORDERS):
        for call, keys in ("row_number()", order), ("rank()", order.split(",")[0]):
            ranked = f"SELECT id, city, {call} OVER (PARTITION BY {groups} ORDER BY {keys}) n FROM events"
            run_native(events, "top_n", f"SELECT * FROM ({ranked}) s WHERE {next(bounds)}")


def test_above_groupings_joins_and_outer_rows(events):
    run_native(
        events,
        "top_n",
        "SELECT DISTINCT ON (kind) kind, amount, sum(id) FROM events GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2",
    )
    run_native(
        events,
        "top_n",
        """SELECT DISTINCT ON (a.city) b.token FROM events a JOIN events b ON b.id = a.amount
           ORDER BY a.city, a.id""",
    )
    events.run(
        """SELECT n, s.* FROM generate_series(0, 3) n, LATERAL (
               SELECT DISTINCT ON (city) id FROM events WHERE kind <> n ORDER BY city, id % (n + 500), id
           ) s""",
        "SELECT DISTINCT ON (kind) id FROM events WHERE kind = 1 AND id = 8 ORDER BY kind, id",
    )
    for order in "1 / (id - 9000)", "amount, 1 / (id - 9000)":
        events.fails(f"SELECT DISTINCT ON (kind) id FROM events ORDER BY kind, {order}", "division by zero")


def test_an_index_wins_where_ties_would_pass_or_sorting_is_off(events):
    events.run("CREATE INDEX ON events (kind, flag, id)", "SET random_page_cost = 1")
    assert not steps(events, "SELECT DISTINCT ON (kind) id FROM events ORDER BY kind, flag, id", "top_n")
    events.run("SET enable_sort = off")
    assert not steps(events, "SELECT DISTINCT ON (kind) id FROM events ORDER BY kind, id", "top_n")


@needs(15)
@pytest.mark.parametrize(
    "other", ["count(*) OVER w", "lead(id) OVER w", "row_number() OVER (ORDER BY id)", "dense_rank() OVER w"]
)
def test_functions_that_may_need_the_other_rows_keep_them(events, other):
    ranked = f"SELECT row_number() OVER w n, {other} FROM events WINDOW w AS (PARTITION BY kind ORDER BY id)"
    assert not steps(events, sql := f"SELECT * FROM ({ranked}) s WHERE n <= 2", "top_n")
    events.run(sql)


@pytest.mark.parametrize(("memory", "most_passed"), [("1GB", 1200), ("128kB", 24_000)])
def test_less_memory_only_lets_more_rows_pass(events, memory, most_passed):
    events.columnar.execute(f"SET pgcolumnar.max_memory = '{memory}'")
    sql = "SELECT DISTINCT ON (amount) id, token FROM events ORDER BY amount, id DESC"
    [step] = steps(events, sql, "top_n", "ANALYZE")
    assert step["Group Key"] == ["amount"]
    assert len(events.run(sql)) <= step["Actual Rows"] <= most_passed


def test_groups_beyond_the_budget_let_all_further_rows_pass(events):
    events.columnar.execute("SET pgcolumnar.max_memory = '128kB'")
    key = "repeat(md5((id % 4000)::text), 20)"
    events.run(f"CREATE TABLE t AS SELECT id, {key} AS key FROM events", "ANALYZE t")
    run_native(events, "top_n", "SELECT DISTINCT ON (key) id FROM t ORDER BY key, id DESC")
