"""Native joins give heap's rows, and are chosen where they should be."""

import pytest
from majors import needs
from native import nodes, run_native, small_stripes, steps

OWN_JOINS = {"Hash Join", "Merge Join", "Nested Loop"}
ROWS = """
    SELECT i AS id, NULLIF(i * 7 % {keys}, 3) AS k, (NULLIF(i % {keys}, 5))::int8 AS wide,
    (i % 9)::int2 AS small,
        NULLIF('name ' || i % {keys}, 'name 4') AS name, ('c' || i % 50)::char({pad}) AS code,
        (i % {keys} / 4.0)::numeric({numeric}) AS price, date '2020-01-01' + i % {keys} AS day,
        i % 11 / 2.0::float8 AS ratio, ARRAY[i % 4] AS tags
    FROM generate_series(1, {count}) i"""
FACTS = ROWS.format(keys=1500, count=12000, pad=4, numeric="10, 2")
DIMENSIONS = ROWS.format(keys=1100, count=1400, pad=7, numeric="30, 5")


@pytest.fixture(scope="module")
def loaded(module_twins):
    small_stripes(module_twins)
    module_twins.run(
        f"CREATE TABLE fact AS {FACTS}",
        f"CREATE TABLE dim AS {DIMENSIONS}",
        f"CREATE TABLE plain USING heap AS {DIMENSIONS}",
        "ALTER TABLE plain ADD later int DEFAULT 7, DROP tags",
        "UPDATE plain SET later = NULL WHERE id % 100 = 0",
        "CREATE TABLE parts (LIKE dim) PARTITION BY RANGE (id)",
        "CREATE TABLE early PARTITION OF parts FOR VALUES FROM (0) TO (1200)",
        "CREATE TABLE late PARTITION OF parts DEFAULT USING heap",
        "INSERT INTO parts TABLE dim",
        "DELETE FROM fact WHERE id % 1000 = 1",
        "ANALYZE fact, dim, plain, parts",
    )
    return module_twins


@pytest.fixture
def tables(loaded):
    yield loaded
    loaded.run("ROLLBACK; RESET work_mem; RESET pgcolumnar.max_memory; RESET plan_cache_mode; DEALLOCATE ALL")


def run_joined(tables, sql):
    """All joins must be native."""
    __tracebackhide__ = True
    assert not [node for node in nodes(tables, sql) if node["Node Type"] in OWN_JOINS], tables.plan(sql)
    return run_native(tables, "join", sql)


@pytest.mark.parametrize("side", ["dim", "plain", "parts", "(SELECT k, min(id) id FROM dim GROUP BY k)"])
@pytest.mark.parametrize("kind", ["", "LEFT", "RIGHT", "FULL"])
def test_kinds_and_inputs(tables, kind, side):
    for condition in "", "AND (f.id + d.id) % 3 = 0", "WHERE coalesce(f.id, 0) + coalesce(d.id, 1) < 5000":
        run_joined(
            tables, f"SELECT f.id, d.id, d.k FROM fact f {kind} JOIN {side} d ON f.k = d.k {condition}"
        )


@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS"])
@pytest.mark.parametrize(("outer", "inner"), [("fact", "dim"), ("plain", "fact"), ("fact", "parts")])
def test_semi_and_anti_joins_build_on_the_smaller_side(tables, test, outer, inner):
    for condition in "", "AND i.small <> o.small":
        sql = f"SELECT id FROM {outer} o WHERE {test} (SELECT FROM {inner} i WHERE i.k = o.k {condition})"
        run_joined(tables, sql)
        [join] = steps(tables, sql, "join")
        assert join["Plans"][0]["Relation Name"] == "fact"


@pytest.mark.parametrize(
    ("left", "right"),
    [("k", "k"), ("k", "wide"), ("wide", "k"), ("price", "price"), ("code", "code"), ("k", "k + 1")],
)
def test_later_join_may_use_a_key_of_a_semi_joins_right_side(tables, left, right):
    matches = f"SELECT FROM fact i WHERE i.{right} = o.{left} AND i.id < o.id AND i.{right} IN ({{}})"
    matches = matches.format(f"SELECT {right} FROM fact WHERE small = 2")
    first = f"SELECT * FROM dim o WHERE id % 20 = 0 AND EXISTS ({matches})"
    tables.run("BEGIN; SET LOCAL from_collapse_limit = 1; SET LOCAL join_collapse_limit = 1")
    run_native(tables, "join", f"SELECT o.id, p.id FROM ({first}) o JOIN plain p ON p.{left} = o.{left}")


@pytest.mark.parametrize(
    "keys",
    [
        "f.k = d.wide",
        "f.small = d.wide AND d.k = f.k",
        "f.name = d.name",
        "f.name::varchar = d.name AND f.day = d.day",
        "f.code = d.code AND f.id < 200",
        "f.price = d.price",
        "f.price = d.k",
        "f.ratio = d.ratio AND f.k = d.k",
        "f.k + 1 = d.id * 2",
        "f.k IS NOT DISTINCT FROM d.wide",
        "f.name IS NOT DISTINCT FROM d.name AND NULLIF(f.price, 1) IS NOT DISTINCT FROM NULLIF(d.price, 1)",
        "f.k = d.k AND f.tags = d.tags",
        "f.id < 30 AND f.id BETWEEN d.id AND d.id + 2",
    ],
)
def test_keys(tables, keys):
    run_joined(tables, f"SELECT f.id, f.code, f.price, d.* FROM fact f JOIN dim d ON {keys}")


def test_null_safe_equality_is_tested_only_for_matching_rows(tables):
    joined = "fact f JOIN dim d ON f.id = d.id AND 72 / f.small IS NOT DISTINCT FROM d.k"
    run_joined(tables, f"SELECT f.id FROM {joined} WHERE d.small <> 0")


@pytest.mark.parametrize("condition", ["f.k IS NOT DISTINCT FROM d.k", "f.id + 1390 < d.id"])
def test_a_full_join_without_an_equality_is_refused(tables, condition):
    tables.fails(f"SELECT count(*) FROM fact f FULL JOIN dim d ON {condition}", "FULL JOIN is only supported")


def test_loop_without_a_kernel_is_left_to_postgres(tables):
    sql = "SELECT count(*) FROM dim d JOIN fact f ON d.tags @> f.tags WHERE d.id < 9"
    assert not steps(tables, sql, "join")
    tables.run(sql)


def test_heap_rows_with_nulls_and_added_columns(tables):
    run_joined(tables, "SELECT f.id, p.* FROM fact f JOIN plain p ON p.id = f.id WHERE p.name LIKE '%1%'")
    run_joined(tables, "SELECT p.later, count(*) FROM fact f JOIN plain p ON p.k = f.k GROUP BY 1")


def test_heap_values_that_are_stored_apart(twins):
    twins.run(
        "CREATE TABLE f AS SELECT i % 20 k FROM generate_series(1, 5000) i",
        "CREATE TABLE h (flag bool, body text, n int8, tag name, k int2) USING heap",
        """INSERT INTO h SELECT i > 5, (SELECT string_agg(md5(j::text), '')
           FROM generate_series(1, i * i * 3) j)
           || repeat('x', i * 900), i, 't' || i, i FROM generate_series(0, 9) i""",
    )
    for condition in "true", "h.flag":
        run_joined(
            twins,
            f"SELECT md5(body), n, tag, count(*) FROM f JOIN h USING (k) WHERE {condition} GROUP BY 1, 2, 3",
        )


def test_steps_above_joins_are_native(tables):
    joins = "FROM fact f JOIN dim d ON d.id = f.k JOIN plain p ON p.id = d.k LEFT JOIN parts q ON q.id = f.id"
    grouped = f"SELECT p.code, sum(f.price), count(q.id) {joins} GROUP BY 1 ORDER BY 2, 1 LIMIT 5"
    top = f"SELECT f.id, p.name, q.day {joins} ORDER BY p.day DESC, f.id LIMIT 5"
    for sql in grouped, top:
        run_joined(tables, sql)
        assert steps(tables, sql, "top_n")
    assert steps(tables, grouped, "aggregate")


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT f.id, d.* FROM fact f LEFT JOIN (SELECT id, 1 one, coalesce(k, 0) c FROM dim) d
           ON d.id = f.k""",
        """SELECT s.c, count(*) FROM fact f LEFT JOIN (SELECT d.id, coalesce(p.k, d.k, -1) c
           FROM dim d LEFT JOIN plain p ON p.id = d.k) s ON s.id = f.k GROUP BY 1""",
        """SELECT f.id, d.id, p.id FROM fact f LEFT JOIN dim d ON d.id = f.k LEFT JOIN plain p ON p.id = d.k
           WHERE coalesce(p.small, d.small, 0) < 3""",
        "SELECT k, count(*) FROM fact FULL JOIN dim USING (k) FULL JOIN plain USING (k) GROUP BY 1",
        "SELECT f.id, d.name FROM fact f LEFT JOIN dim d ON d.id = f.k WHERE d.id IS NULL",
        "SELECT f.id, d, f.tableoid::regclass FROM fact f LEFT JOIN dim d ON d.id = f.k WHERE f.id < 900",
        "SELECT f.id FROM fact f JOIN dim d ON d.id = f.k AND f.id + d.id > random() - 1",
        "SELECT f.id, d.id FROM fact f LEFT JOIN dim d ON false",
        """SELECT f.id, d.id FROM fact f, dim d WHERE (f.id, d.id) IN (SELECT wide, small + 0 FROM plain)""",
        "WITH c AS (SELECT k, count(*) n FROM fact GROUP BY k) SELECT * FROM c a JOIN c b ON a.k = b.k + 1",
        "SELECT f.id FROM fact f JOIN generate_series(1, 50) g ON g = f.k",
    ],
)
def test_shapes(tables, sql):
    run_joined(tables, sql)


def test_conditions_without_columns_guard_the_join(tables):
    tables.run("SET plan_cache_mode = force_generic_plan")
    tables.run("PREPARE q(int) AS SELECT count(*) FROM fact f JOIN dim d ON f.k = d.id / $1 WHERE $1 <> 0")
    assert tables.run("EXECUTE q(0)") == [("0",)]
    assert tables.run("EXECUTE q(2)") != [("0",)]


def test_conditions_without_columns_guard_a_heap_partition(tables):
    tables.run("SET plan_cache_mode = force_generic_plan")
    tables.run(
        "PREPARE q(int) AS SELECT coalesce(k, 1), count(*) FROM parts WHERE $1 > 0 GROUP BY 1", "EXECUTE q(1)"
    )


def test_rescans_with_a_parameter_on_either_side(tables):
    for condition in "f.small < g", "d.small < g", "f.small + d.small < g", "true":
        inner = f"SELECT count(*) + g FROM fact f JOIN plain d ON f.k = d.id WHERE {condition}"
        run_joined(tables, f"SELECT g, ({inner}) FROM generate_series(0, 4) g")


def test_cursor_reads_backwards(tables):
    sql = "SELECT f.k - d.id FROM fact f JOIN dim d ON d.id = f.k"
    assert steps(tables, sql, "join")
    tables.run(
        "BEGIN", f"DECLARE c SCROLL CURSOR FOR {sql}", "MOVE 3000 c", "FETCH BACKWARD ALL c", "FETCH ALL c"
    )


def test_spilling(tables):
    tables.run("SET work_mem = '64kB'; SET pgcolumnar.max_memory = '64kB'")
    sql = "SELECT a.name, b.name FROM fact a FULL JOIN fact b ON a.id = b.id + 100"
    run_joined(tables, sql)
    assert steps(tables, sql, "join", "ANALYZE")[0]["Bytes Spilled"] > 0


def test_build_side_skips_chunk_groups(tables):
    sql = "SELECT sum(f.price) FROM fact f JOIN dim d ON d.id = f.id WHERE d.k < 50 AND d.wide < 100"
    [scan] = [scan for scan in steps(tables, sql, "scan", "ANALYZE") if scan["Relation Name"] == "fact"]
    assert scan["Chunk Groups Skipped by Join"] >= 9


def test_changes_and_row_locks_use_postgres_joins(tables):
    tables.run("BEGIN")
    for sql in [
        "SELECT f.id FROM fact f JOIN dim d ON d.id = f.k FOR UPDATE",
        "UPDATE fact f SET small = d.small FROM dim d WHERE d.id = f.k",
        "DELETE FROM fact WHERE k IN (SELECT id FROM dim WHERE small = 1)",
    ]:
        assert not steps(tables, sql, "join")
        tables.run(sql)
    run_native(tables, "join", "INSERT INTO dim SELECT f.* FROM fact f JOIN dim d ON d.id = f.k")
    tables.run("TABLE fact", "TABLE dim")


def test_queries_without_a_columnar_table_keep_their_plans(tables):
    sql = """SELECT a.small, count(*) FROM plain a JOIN plain b USING (k, wide)
        WHERE a.id > (SELECT avg(id) FROM plain c WHERE c.k = a.k) AND a.k NOT IN (SELECT id FROM late)
        GROUP BY 1"""
    assert tables.plan(sql) == "\n".join(
        line for (line,) in tables.heap.execute(f"EXPLAIN (COSTS OFF) {sql}")
    )


def test_selective_lookup_uses_an_index(twins):
    twins.run(
        "CREATE TABLE items AS SELECT i / 4 AS purchase, i AS amount FROM generate_series(1, 200000) i",
        "CREATE TABLE purchases AS SELECT i AS id, i / 2 AS buyer FROM generate_series(1, 50000) i",
        "CREATE INDEX ON items (purchase); CREATE INDEX ON purchases (buyer); ANALYZE items, purchases",
    )
    joined = "SELECT sum(amount) FROM purchases JOIN items ON purchase = id WHERE buyer {} 77"
    correlated = "SELECT (SELECT sum(amount) FROM items WHERE purchase = id) FROM purchases WHERE buyer {} 77"
    for sql in joined, correlated:
        assert "items_purchase_idx" in twins.plan(sql.format("="))
        twins.run(sql.format("="))
        run_joined(twins, sql.format(">"))


def test_row_security_comes_before_the_join(tables):
    tables.cluster.execute("CREATE ROLE join_reader")
    tables.run(
        "BEGIN",
        "GRANT SELECT ON fact, plain TO join_reader",
        "ALTER TABLE fact ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON fact USING (small::text <> '0')",
        "ALTER TABLE plain ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON plain USING (small::text <> '0')",
        "SET LOCAL ROLE join_reader",
    )
    run_joined(
        tables, "SELECT count(*) FROM fact f JOIN plain p ON 90 / f.small = p.id WHERE 9 / p.small > 1"
    )


@pytest.mark.parametrize("written", ["fact", "plain"])
def test_serializable_sees_what_a_join_read(tables, written):
    other = tables.connect()
    for session in tables, other:
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        run_joined(session, "SELECT count(*) FROM fact f JOIN plain p ON p.id = f.k")
    for session in tables, other:
        session.run(f"INSERT INTO {written} (id, k) VALUES (-1, -1)")
    tables.run("COMMIT")
    other.fails("COMMIT", "40001")
    tables.run(f"DELETE FROM {written} WHERE id = -1")


def test_genetic_optimizer(tables):
    tables.run("BEGIN; SET LOCAL geqo_threshold = 2")
    joins = " ".join(f"JOIN {['dim', 'plain'][n % 2]} d{n} ON d{n}.id = f.k + {n}" for n in range(6))
    run_joined(tables, f"SELECT count(*), sum(d5.k) FROM fact f {joins}")


def test_estimates_without_analyze_and_for_composite_keys(twins):
    twins.run(
        "CREATE TABLE stock AS SELECT i / 4 AS part, i % 1000 AS shop FROM generate_series(0, 19999) i",
        "CREATE TABLE sales (part int, shop int) PARTITION BY HASH (part)",
        *(
            f"CREATE TABLE sales{n} PARTITION OF sales FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            for n in (0, 1)
        ),
        "INSERT INTO sales SELECT part, shop FROM stock, generate_series(1, 3)",
    )
    for sql in [
        "SELECT * FROM sales JOIN stock USING (part, shop)",
        "SELECT * FROM sales JOIN stock USING (part)",
        "SELECT DISTINCT part FROM sales",
        "SELECT * FROM stock WHERE part < 250",
    ]:
        [(actual,)] = twins.run(f"SELECT count(*) FROM ({sql}) q")
        assert 0.5 < nodes(twins, sql, "COSTS")[0]["Plan Rows"] / int(actual) < 2, sql


@needs(15)
def test_merge_from_one_row_uses_postgres_joins(tables):
    sql = "MERGE INTO parts USING (VALUES (7)) s (n) ON k = n WHEN NOT MATCHED THEN INSERT (id) VALUES (n)"
    assert not steps(tables, sql, "join")
    tables.run("BEGIN", sql)
