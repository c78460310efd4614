"""Native plans over partitioned tables."""

import pytest
from loopback import create_asynchronous_server
from majors import needs
from native import nodes, run_native, steps


@pytest.fixture(scope="module")
def sales(module_twins):
    """Partitions of one shape, one with its columns in another order, a heap one, and a second level."""
    module_twins.run(
        "CREATE TABLE sales (month int, shop text, price numeric(8, 2), id int) PARTITION BY LIST (month)",
        *(f"CREATE TABLE sales_{n} PARTITION OF sales FOR VALUES IN ({n})" for n in (0, 1, 2)),
        "CREATE TABLE sales_3 (id int, gone int, price numeric(8, 2), shop text, month int)",
        "ALTER TABLE sales_3 DROP gone",
        "ALTER TABLE sales ATTACH PARTITION sales_3 FOR VALUES IN (3)",
        "CREATE TABLE sales_4 PARTITION OF sales FOR VALUES IN (4) USING heap",
        "CREATE TABLE sales_5 PARTITION OF sales FOR VALUES IN (5) PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE part_{n} PARTITION OF sales_5 FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            for n in (0, 1)
        ),
        "CREATE TABLE sales_empty PARTITION OF sales DEFAULT",
        "INSERT INTO sales SELECT i % 6, 's' || i % 35, i % 1000 / 8.0, i FROM generate_series(1, 36000) i",
        "ANALYZE sales",
    )
    return module_twins


def scanned(twins, sql):
    return sorted(
        n["Relation Name"]
        for n in nodes(twins, sql, "ANALYZE")
        if n.get("Relation Name") and n["Actual Loops"]
    )


@pytest.mark.parametrize(
    ("kind", "sql"),
    [
        ("aggregate", "SELECT count(*) FROM sales"),
        (
            "aggregate",
            "SELECT shop, avg(price), count(DISTINCT month) FROM sales WHERE id % 5 > 0 GROUP BY 1",
        ),
        ("aggregate", "SELECT tableoid::regclass, min(id) FROM sales GROUP BY 1"),
        ("aggregate", "SELECT DISTINCT shop FROM sales WHERE month IN (1, 3)"),
        ("aggregate", "SELECT sum(price) FROM sales WHERE month = 2"),
        ("aggregate", "SELECT count(*) FROM sales WHERE now() IS NULL"),
        ("top_n", "SELECT * FROM sales ORDER BY price DESC, id LIMIT 20"),
        ("top_n", "SELECT shop, sum(price) FROM sales GROUP BY 1 ORDER BY 2, 1 LIMIT 4"),
        ("scan", "SELECT * FROM sales WHERE price = 5"),
    ],
)
def test_partitions_are_native(sales, kind, sql):
    run_native(sales, kind, sql)


def test_pruning_by_constants_and_subqueries(sales):
    assert scanned(sales, "SELECT count(*) FROM sales WHERE month IN (1, 4, 2)") == [
        "sales_1",
        "sales_2",
        "sales_4",
    ]
    sql = "SELECT sum(price) FROM sales WHERE month = (SELECT 5)"
    assert scanned(sales, sql) == ["part_0", "part_1"]
    run_native(sales, "aggregate", sql)


def test_pruning_at_each_rescan(sales):
    subquery = "SELECT sum(price) FROM sales WHERE month >= n AND id > n * 100"
    run_native(sales, "aggregate", f"SELECT n, ({subquery}) FROM generate_series(0, 7) n")


def test_pruning_in_a_generic_plan(sales):
    session = sales.connect()
    session.run("SET plan_cache_mode = force_generic_plan")
    session.run("PREPARE q(int) AS SELECT count(*), max(shop) FROM sales WHERE month = $1")
    assert scanned(session, "EXECUTE q(3)") == ["sales_3"]
    for month in 0, 3, 4, 9, "NULL":
        run_native(session, "aggregate", f"EXECUTE q({month})")


def test_partitionwise_aggregation(sales):
    session = sales.connect()
    session.run("SET enable_partitionwise_aggregate = on", "SELECT month, count(*) FROM sales GROUP BY 1")


@pytest.mark.parametrize("output", ["id", "id + 1"])
def test_where_current_of_changes_one_row(sales, output):
    session = sales.connect()
    declare = f"DECLARE c CURSOR FOR SELECT {output} FROM sales WHERE shop = 's1'"
    assert steps(session, declare, "scan")
    session.run("BEGIN", declare, "MOVE 400 c")
    assert len(session.run("DELETE FROM sales WHERE CURRENT OF c RETURNING *")) == 1
    session.run("ROLLBACK")


@needs(15)
def test_asynchronous_partition(db):
    """In 14, a foreign scan below a native step is never asynchronous."""
    create_asynchronous_server(db, "partitions_loopback")
    db.execute(
        """CREATE TABLE t (n int) PARTITION BY RANGE (n);
            CREATE TABLE near PARTITION OF t DEFAULT;
            INSERT INTO near SELECT generate_series(501, 50000);
            CREATE TABLE remote AS SELECT generate_series(1, 500) n;
            CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES FROM (1) TO (501) SERVER partitions_loopback
                OPTIONS (table_name 'remote')"""
    )
    plan = str(db.execute("EXPLAIN SELECT count(*) FROM t").fetchall())
    assert "ColumnarAggregate" in plan and "Async Foreign Scan" in plan
    assert db.execute("SELECT count(*) FROM t").fetchall() == [(50000,)]


def test_inheritance(twins):
    twins.run(
        "CREATE TABLE parent AS SELECT generate_series(1, 5000) a",
        "CREATE TABLE child (b text) INHERITS (parent)",
        "INSERT INTO child SELECT a, 'b' FROM generate_series(1, 5000) a",
    )
    assert len(steps(twins, "SELECT sum(a) FROM parent", "scan")) == 2
    run_native(twins, "aggregate", "SELECT sum(a) FROM parent")
    run_native(twins, "aggregate", "SELECT sum(a) FROM ONLY parent")
