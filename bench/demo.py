"""Load the same rows into a heap and a columnar table, and show sizes and query times side by side."""

import argparse

from bench.measure import machine, megabytes, say, seconds, table
from harness.cluster import Cluster, value
from harness.installation import Installation
from harness.twins import METHODS, Twins

SCHEMA = """CREATE TABLE orders (
    id bigint, placed_at timestamp, customer int, country text, product text, status text,
    quantity smallint, price numeric(10, 2), page text)"""
LOAD = """INSERT INTO orders
    SELECT g, timestamp '2025-01-01' + g * interval '7 seconds', h % 200000,
           ('{US,US,US,DE,DE,GB,FR,JP,BR,IN}'::text[])[1 + h % 200000 % 10], 'product ' || h / 7 % 5000,
           CASE h % 23 WHEN 0 THEN 'returned' WHEN 1 THEN 'open' ELSE 'delivered' END,
           1 + h / 11 % 5, (199 + h / 7 % 5000 * 3) / 100.0,
           'https://shop.example/catalog/' || h / 7 % 5000 || '?campaign=' || h / 13 % 12
    FROM generate_series(1, {rows}) g, LATERAL (SELECT hashint4(g) & 2147483647 AS h) random"""
QUERIES = {
    "count and average": "SELECT count(*), avg(price) FROM orders",
    "revenue by country": "SELECT country, sum(quantity * price) FROM orders GROUP BY 1 ORDER BY 1",
    "one week, by status": "SELECT status, count(*) FROM orders"
    " WHERE placed_at >= '2025-02-01' AND placed_at < '2025-02-08' GROUP BY 1 ORDER BY 1",
    "distinct customers": "SELECT count(DISTINCT customer) FROM orders",
    "top ten customers": "SELECT customer, sum(price) FROM orders GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
    "text search": "SELECT count(*) FROM orders WHERE page LIKE '%/42?campaign=%'",
    "latest returns": "SELECT * FROM orders WHERE status = 'returned' ORDER BY placed_at DESC LIMIT 10",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.demo", description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    row_count = parser.parse_args().rows

    settings = {"shared_buffers": "1GB", "work_mem": "64MB", "max_wal_size": "4GB"}
    with Cluster.temporary(Installation.build("release"), settings) as cluster:
        Twins.create_databases(cluster)
        twins = Twins(cluster, "public")
        sides = twins.heap, twins.columnar
        twins.run(SCHEMA)
        say(f"loading {row_count:,} generated orders into each table")
        loads = [seconds(side, LOAD.replace("{rows}", str(row_count))) for side in sides]
        twins.run("VACUUM ANALYZE orders")
        sizes = [value(side, "SELECT pg_total_relation_size('orders')") for side in sides]
        rows = [
            ["size", *map(megabytes, sizes), f"{sizes[0] / sizes[1]:.1f}x"],
            ["load", *(f"{load:.1f} s" for load in loads), f"{loads[0] / loads[1]:.1f}x"],
        ]
        for name, query in QUERIES.items():
            twins.run(query)
            times = [min(seconds(side, query) for _ in range(3)) for side in sides]
            rows.append([name, *(f"{time * 1000:,.1f} ms" for time in times), f"{times[0] / times[1]:,.1f}x"])
        print(f"\nPostgreSQL {cluster.installation.major}, {machine()}\n")
        print(table(["", *METHODS, "gain"], rows))
        print("Both tables gave the same answers.")


main()
