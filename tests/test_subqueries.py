"""Subqueries become joins, or look rows up, instead of scanning a table for each outer row."""

import pytest
from native import nodes, run_native, small_stripes, steps


@pytest.fixture(scope="module")
def tables(module_twins):
    small_stripes(module_twins)
    module_twins.run(
        """CREATE TABLE item AS SELECT i AS id, NULLIF(i % 90, 7) AS k, i % 4 AS kind, NULLIF(i % 50, 1) AS n,
           (i % 90 / 2.0)::numeric(8, 2) AS price, ('c' || i % 90)::char(5) AS code,
           i % 90 / -2.0::float8 AS ratio
           FROM generate_series(1, 6000) i""",
        """CREATE TABLE head AS SELECT i AS id, NULLIF(i, 20) AS k, i % 5 AS kind,
           (i / 2.0)::numeric AS price,
           ('c' || i)::char(9) AS code, 0 - i / 2.0::float8 AS ratio FROM generate_series(0, 120) i""",
        "CREATE TABLE parts (LIKE item) PARTITION BY LIST (kind)",
        """CREATE TABLE low PARTITION OF parts FOR VALUES IN (0, 1);
           CREATE TABLE high PARTITION OF parts DEFAULT""",
        "INSERT INTO parts TABLE item",
        "ANALYZE item, head, parts",
    )
    return module_twins


def run_joined(tables, sql):
    __tracebackhide__ = True
    assert "SubPlan" not in [node.get("Parent Relationship") for node in nodes(tables, sql)], tables.plan(sql)
    return run_native(tables, "join", sql)


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT id FROM item o WHERE id < 500 AND n < (SELECT 0.5 * avg(n) FROM item i WHERE i.k = o.k
           AND i.id > 10)""",
        "SELECT id, (SELECT count(*) FROM item i WHERE i.k = h.k) FROM head h",
        "SELECT id FROM head h WHERE (SELECT count(n) FROM parts i WHERE h.k = i.k AND i.kind = h.kind) = 0",
        """SELECT id, (SELECT coalesce(max(n), h.id) + count(DISTINCT n) FROM item i WHERE i.code = h.code)
           FROM head h""",
        """SELECT id, (SELECT sum(price * 2) FILTER (WHERE n > 5) FROM item i WHERE i.price = h.price)
           FROM head h""",
        "SELECT kind, sum((SELECT min(id) FROM item i WHERE i.k = h.k)) FROM head h GROUP BY kind",
        """SELECT h.id, (SELECT count(*) FROM item i JOIN head j ON j.id = i.n WHERE i.k = g.k),
           (SELECT max(id) FROM item i WHERE i.n = h.k) FROM head h LEFT JOIN head g ON g.id = h.id * 2""",
        """SELECT id FROM head WHERE k IN
           (SELECT k FROM head h WHERE id * 99 > (SELECT sum(n) FROM item i WHERE i.k = h.k))""",
        """WITH c AS (SELECT id, kind, sum(n) s FROM item GROUP BY 1, 2)
           SELECT * FROM c a WHERE id % 99 = 0 AND s > (SELECT avg(s) FROM c b WHERE a.kind = b.kind)""",
        """SELECT id, CASE WHEN id < 5 THEN (SELECT 100 / count(*) FROM item i WHERE i.k = h.k) END
           FROM head h""",
        """SELECT id, (SELECT code FROM head h WHERE h.k = i.k), (SELECT price FROM item j WHERE j.id = i.n)
           FROM item i WHERE id < 500""",
        """SELECT id FROM item i WHERE (SELECT coalesce(k, -1) + i.kind > ratio + 30 FROM head h
           WHERE h.id = i.n)""",
        "SELECT id, CASE WHEN id > 100 THEN (SELECT n FROM item i WHERE i.k = h.k) END FROM head h",
        """SELECT (SELECT code FROM head h WHERE h.k = i.k), count(*) FROM item i
           GROUP BY 1 HAVING count(*) > 66""",
        """SELECT h.id, s.* FROM head h, LATERAL (SELECT count(*), 2 * max(n) + h.id FROM item i
           WHERE i.k = h.k) s""",
        """SELECT h.id, s, t.* FROM head h LEFT JOIN LATERAL (SELECT count(*) c FROM item i
           WHERE i.k = h.k) s ON c > 66
           JOIN LATERAL (SELECT min(id), 1 one FROM item i WHERE i.n = h.k AND i.id % 3 = 0) t ON true""",
        "SELECT sum(CASE WHEN k IN (SELECT k FROM item WHERE n = 3) THEN 1 ELSE 0 END) FROM item",
        "SELECT id FROM head WHERE k <> ALL (SELECT k FROM item WHERE k > 50)",
        "WITH c AS (SELECT * FROM item WHERE n > 5) SELECT a.id, b.n FROM c a JOIN c b ON a.id = b.id + 1",
        "SELECT id, (SELECT count(*) FROM item i WHERE i.k = o.k AND i.n < o.n) FROM item o WHERE id < 400",
        "SELECT id, (SELECT max(id) FROM item i WHERE i.price < h.price AND i.code <> h.code) FROM head h",
        """SELECT h.id, EXISTS (SELECT FROM item i WHERE i.k = h.k AND i.n > g.k)
           FROM head h LEFT JOIN head g ON g.id = h.id * 2""",
        "SELECT id FROM head h WHERE kind = 1 OR EXISTS (SELECT FROM item i WHERE i.k = h.k AND n = 3)",
        """SELECT h.id, s.* FROM head g FULL JOIN (head h LEFT JOIN LATERAL (SELECT count(*) c, 5 five
           FROM item i WHERE i.k = h.k) s ON c > 66) ON h.id = g.id * 2""",
        "SELECT (SELECT count(*) FROM item i WHERE i.k = h.k), kind FROM head h GROUP BY CUBE (1, 2)",
        "SELECT id, NOT EXISTS (SELECT FROM item i WHERE i.k = h.k) FROM head h",
        "SELECT id FROM head WHERE kind = 1 OR k IN (SELECT k FROM item WHERE n = 3)",
        "SELECT id FROM head h WHERE kind IN (SELECT kind FROM item i WHERE i.k = h.k)",
    ],
)
def test_joined(tables, sql):
    run_joined(tables, sql)


@pytest.mark.parametrize("condition", ["true", "k IS NOT NULL", "n = 3", "id < 0"])
def test_not_in(tables, condition):
    run_joined(tables, f"SELECT id FROM head WHERE k NOT IN (SELECT k FROM item WHERE {condition})")
    run_joined(
        tables, f"SELECT id FROM item WHERE n NOT IN (SELECT max(k) FROM item WHERE {condition} GROUP BY k)"
    )
    run_joined(
        tables, f"SELECT id FROM head h WHERE k NOT IN (SELECT n FROM item WHERE k = h.id AND {condition})"
    )


def test_null_stays_apart_from_false_under_not(tables):
    tables.run("SELECT id FROM head WHERE NOT (kind = 1 OR k IN (SELECT k FROM item))")
    tables.run("SELECT id, k IN (SELECT k FROM item), k NOT IN (SELECT n FROM item WHERE n > 1) FROM head")


def test_groups_that_no_row_asks_about_raise_no_error(tables):
    for inner in "sum(9 / k) FROM item i WHERE", "count(*) FROM item i WHERE 9 / k > 0 AND":
        tables.run(f"SELECT id, (SELECT {inner} i.k = h.k) FROM head h WHERE id > 0")
        tables.fails(f"SELECT id, (SELECT {inner} i.k = h.k) FROM head h", "division by zero")
    least = "(SELECT min(k) FROM item i WHERE i.k = h.k)"
    run_joined(tables, f"SELECT id FROM head h WHERE id > 0 AND 9 / {least} > 1")
    run_joined(tables, f"SELECT id FROM (SELECT id, {least} AS m FROM head h WHERE id > 0) s WHERE 9 / m > 1")
    tables.fails("SELECT (SELECT 1 / count(*) FROM item i WHERE i.k = h.k) FROM head h", "division by zero")
    tables.fails("SELECT (SELECT id FROM item i WHERE i.k = h.k) FROM head h", "more than one row")


@pytest.mark.parametrize("table", ["item", "parts"])
@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT id FROM {} i WHERE i.k = h.k ORDER BY n DESC, id LIMIT 1",
        "SELECT n FROM {} i WHERE i.id = h.id + 50",
        "SELECT sum(n * id) FROM {} i WHERE i.code = h.code AND n > 3",
        "SELECT count(*) FROM {} i WHERE i.price = h.price AND i.id > h.id * 40",
        "SELECT sum(ratio) FROM {} i WHERE i.ratio = h.ratio",
        "SELECT EXISTS (SELECT FROM {} i WHERE i.k = h.k AND i.n + 1 > h.id)",
        "SELECT array_agg(id ORDER BY id) FROM {} i WHERE i.k = h.k AND i.n = h.kind",
    ],
)
def test_other_shapes_read_the_table_a_few_times(tables, subquery, table):
    sql = f"SELECT id, ({subquery.format(table)}) FROM head h"
    tables.run(sql, f"SELECT h.id, s.* FROM head h LEFT JOIN LATERAL ({subquery.format(table)}) s ON true")
    scans = [scan for scan in steps(tables, sql, "scan", "ANALYZE") if scan["Relation Name"] != "head"]
    assert scans
    for scan in scans:
        assert scan["Rows Kept for Rescans"] > 0
        assert scan["Chunk Groups Read"] <= 32 * 6


def test_rows_that_do_not_fit_are_scanned_again(tables):
    small = tables.connect()
    small.run("SET work_mem = '64kB'; SET pgcolumnar.max_memory = '64kB'")
    sql = "SELECT id, (SELECT sum(n * id) FROM item i WHERE i.k = h.k) FROM head h"
    small.run(sql)
    assert not any("Rows Kept for Rescans" in scan for scan in steps(small, sql, "scan", "ANALYZE"))


def test_first_query_of_a_session_on_a_partitioned_table(tables):
    sql = "SELECT id, (SELECT count(*) FROM parts i WHERE i.k = g) FROM generate_series(1, 99) g, abs(g) id"
    tables.connect().run(sql)
    assert all("Rows Kept for Rescans" in scan for scan in steps(tables.connect(), sql, "scan", "ANALYZE"))


def test_update_by_a_correlated_subquery(tables):
    tables.run(
        "BEGIN",
        "UPDATE head h SET kind = (SELECT count(*) FROM item i WHERE i.k = h.k)",
        "UPDATE item o SET k = (SELECT max(n) FROM item i WHERE i.k = o.k) WHERE id < 300",
        "TABLE head",
        "TABLE item",
        "ROLLBACK",
    )


def test_rows_keep_the_order_of_their_source_and_are_read_on_demand(tables):
    count = "(SELECT count(*) FROM item i WHERE i.id = x)"
    tables.run(
        f"SELECT x, {count} FROM (SELECT id x FROM head ORDER BY id DESC LIMIT 3) s",
        f"SELECT string_agg(x || ':' || {count}, ',') FROM unnest(ARRAY[9, 3, 5000, 7, 1]) x",
        f"""SELECT x, row_number() OVER (), {count}
            FROM (SELECT id x FROM head ORDER BY id DESC LIMIT 30) s ORDER BY x""",
        f"WITH RECURSIVE r (x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM r) SELECT x, {count} FROM r LIMIT 3",
        f"SELECT x, {count} FROM head h (x) WHERE 100 / (x - 50) < 1000 LIMIT 3",
        ordered=True,
    )


@pytest.mark.parametrize("form", ["{}", "SELECT * FROM ({}) s"])
def test_cursor_stays_updatable(tables, form):
    sql = form.format("SELECT id, (SELECT count(*) FROM item i WHERE i.k = h.k) FROM head h")
    tables.run(
        "BEGIN",
        f"DECLARE c CURSOR FOR {sql}",
        "FETCH c",
        "DELETE FROM head WHERE CURRENT OF c",
        "ROLLBACK",
    )


def test_what_only_looks_safe_to_join(tables):
    session = tables.connect()
    session.run(
        """SELECT id FROM head h WHERE (k IN (SELECT k FROM item WHERE k = 3)) IN (SELECT n > 9 FROM item
           WHERE k = h.k)""",
        "SET plan_cache_mode = force_generic_plan",
        """PREPARE q(int) AS SELECT CASE WHEN $1 <> 0
           THEN (SELECT count(*) FROM item i WHERE i.k = h.k AND i.id > 100 / $1) END FROM head h""",
        "EXECUTE q(0)",
    )
    session.run(
        "SET plan_cache_mode = force_custom_plan",
        """PREPARE r(int) AS SELECT id FROM head
           WHERE $1 <> 0 AND k NOT IN (SELECT k FROM item WHERE n > 100 / $1)""",
        "EXECUTE r(0)",
        """SELECT id, (SELECT count(*) FROM item i WHERE i.id = h.id AND (i.n < h.k) <> ALL ('{}'))
           FROM head h""",
    )


def test_one_subquery_guards_the_next(tables):
    count = "(SELECT count(*) FROM item i WHERE i.k = h.k)"
    run_joined(tables, f"SELECT id FROM head h WHERE {count} > 0 AND 1000 / {count} > 1")
    rare = "(SELECT count(*) FROM item i WHERE i.k = h.k AND i.n = 3 AND i.id < 200)"
    run_joined(tables, f"SELECT id FROM head h WHERE {rare} BETWEEN 1 AND 9 AND 9 / {rare} = 9")


def test_chain_of_shared_ctes_does_not_multiply(tables):
    link = "c{} AS (SELECT i.* FROM item i, c{last} a, c{last} b WHERE a.id = i.id AND b.id = i.id)"
    ctes = ", ".join(["c0 AS (TABLE item)", *(link.format(n + 1, last=n) for n in range(40))])
    sql = f"WITH {ctes} SELECT id, (SELECT count(*) FROM c40 c WHERE c.k = h.k) FROM head h"
    assert len(nodes(tables, sql)) < 400


def test_volatile_conditions_run_again_for_each_outer_row(tables):
    sample = "SELECT count(*) + g FROM item WHERE n = 3 AND nextval('calls') % 7 = 0"
    tables.run("CREATE SEQUENCE calls")
    run_native(tables, "aggregate", f"SELECT g, ({sample}) FROM generate_series(1, 9) g")
    tables.run("SELECT currval('calls')")
