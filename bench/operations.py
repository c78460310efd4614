"""How a table fares under crashes, churn, trickled rows, many partitions and interrupts."""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean

from bench.measure import machine, megabytes, peak_private_bytes, pgbench_rate, say, seconds, table
from harness import crashes
from harness.cluster import Cluster, Connection, value
from harness.installation import Installation
from harness.interrupts import LONG_STATEMENTS, create_large_table

SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "4GB", "synchronous_commit": "off"}
EVENTS = "(id bigint, at timestamp, account int, amount numeric(10, 2), note text)"
QUERIES = [
    "SELECT count(*), sum(amount) FROM {} WHERE account < 500",
    "SELECT note, count(*), avg(amount) FROM {} GROUP BY note",
    "SELECT count(DISTINCT account) FROM {}",
    "SELECT * FROM {} ORDER BY amount DESC, id LIMIT 10",
]

Lines = Iterator[tuple[str, str]]


def events(first: object, last: object) -> str:
    return f"""SELECT g, timestamp '2025-01-01' + g * interval '1 s', abs(hashint4(g) % 1000),
                      abs(hashint4(-g) % 9973) / 100.0, 'note ' || abs(hashint4(g + 1) % 100)
               FROM generate_series({first}, {last}) g"""


def file_size(connection: Connection, name: str) -> int:
    return int(value(connection, "SELECT pg_table_size(%s)", name))


def crash(cluster: Cluster, options: argparse.Namespace) -> Lines:
    cluster.launch(crashes.SETTINGS | {"synchronous_commit": "on"})
    load = crashes.MixedLoad(cluster, options.seed)
    for _ in range(options.crashes):
        load.crash_once()
    unplanned = [line for line in cluster.new_trouble() if "signal 9" not in line]
    assert not unplanned, unplanned
    yield f"{options.crashes} crashes under load", f"all checks passed, {len(load.acknowledged):,} commits"


def window(cluster: Cluster, _options: argparse.Namespace) -> Lines:
    rows_per_day, days_kept, sizes = 200_000, 7, {}
    with cluster.connect() as connection:
        connection.execute(f"CREATE TABLE recent {EVENTS} USING pgcolumnar")
        for day in range(1, 31):
            connection.execute(
                f"INSERT INTO recent {events((day - 1) * rows_per_day + 1, day * rows_per_day)}"
            )
            connection.execute(f"DELETE FROM recent WHERE id <= {(day - days_kept) * rows_per_day}")
            connection.execute("VACUUM recent")
            sizes[day] = file_size(connection, "recent")
    figures = f"{megabytes(sizes[30])} / {megabytes(sizes[10])} = {sizes[30] / sizes[10]:.2f}"
    yield f"a {days_kept}-day rolling window, day 30 against day 10", figures


def trickle(cluster: Cluster, _options: argparse.Namespace) -> Lines:
    names = "trickled", "bulk"
    with cluster.connect() as connection:
        connection.execute("; ".join(f"CREATE TABLE {name} {EVENTS} USING pgcolumnar" for name in names))
        connection.execute(f"INSERT INTO bulk {events(1, 1_000_000)}")
        connection.execute(
            f"""DO $$ BEGIN FOR i IN 0..99999 LOOP
                    INSERT INTO trickled {events("i * 10 + 1", "i * 10 + 10")}; COMMIT;
                END LOOP; END $$"""
        )
        # Asynchronous commits count as settled only once they are flushed.
        connection.execute("CHECKPOINT")
        connection.execute("VACUUM ANALYZE trickled, bulk")
        stored = [
            float(value(connection, "SELECT sum(size_bytes) FROM pgcolumnar.stats(%s)", n)) for n in names
        ]
        files = [float(file_size(connection, name)) for name in names]
        ratios = []
        for query in QUERIES:
            times = [min(seconds(connection, query.format(name)) for _ in range(20)) for name in names]
            ratios.append(times[0] / times[1])
    for what, (ours, bulk) in ("stored bytes", stored), ("file", files):
        yield (
            f"1M trickled rows against bulk: {what}",
            f"{megabytes(ours)} / {megabytes(bulk)} = {ours / bulk:.2f}",
        )
    yield "1M trickled rows against bulk: query time", f"{geometric_mean(ratios):.2f}"


def partitions(cluster: Cluster, _options: argparse.Namespace) -> Lines:
    cluster.execute(f"COPY ({events(1, 5_000_000)}) TO '{cluster.directory}/events'")
    for method in "heap", "pgcolumnar":
        parts = (
            f"CREATE TABLE {method}_{n} PARTITION OF {method} FOR VALUES IN ({n}) USING {method}"
            for n in range(1000)
        )
        cluster.execute(f"CREATE TABLE {method} {EVENTS} PARTITION BY LIST (account)", *parts)
        with cluster.connect() as connection:
            peak = peak_private_bytes(connection, f"COPY {method} FROM '{cluster.directory}/events'")
        yield f"COPY of 5M rows into 1,000 {method} partitions: peak memory", megabytes(peak)


def cancel(cluster: Cluster, _options: argparse.Namespace) -> Lines:
    cluster.launch({"autovacuum": "off"})
    with cluster.connect() as observer, cluster.connect() as victim, ThreadPoolExecutor(1) as pool:
        create_large_table(observer, 10_000_000)
        for name, sql in LONG_STATEMENTS.items():
            delays = []
            for pause in 0.02, 0.1, 0.3:
                statement = pool.submit(victim.execute, sql)
                time.sleep(pause)
                start = time.perf_counter()
                observer.execute(f"SELECT pg_cancel_backend({victim.info.backend_pid})")
                if not statement.exception():
                    break
                delays.append(time.perf_counter() - start)
            yield (
                f"cancelling: {name}",
                f"at most {max(delays) * 1000:.0f} ms" if delays else "over within 20 ms",
            )


def steady(cluster: Cluster, options: argparse.Namespace) -> Lines:
    cluster.launch({"default_table_access_method": "pgcolumnar"})
    cluster.run("pgbench", "--initialize", "--scale=10", "--quiet")
    with cluster.connect() as connection:
        for minute in range(1, options.minutes + 1):
            rate = pgbench_rate(cluster, "postgres", "--time=60", "--client=2")
            # pgbench_history grows by design.
            names = [f"pgbench_{name}" for name in ("accounts", "tellers", "branches")]
            tables = sum(file_size(connection, name) for name in names)
            indexes = sum(value(connection, "SELECT pg_indexes_size(%s)", name) for name in names)
            figures = f"{rate:,.0f} tps, tables {megabytes(tables)}, indexes {megabytes(indexes)}"
            yield f"pgbench with default autovacuum, minute {minute}", figures


def main() -> None:
    parts = {part.__name__: part for part in (crash, window, trickle, partitions, cancel, steady)}
    parser = argparse.ArgumentParser(prog="python -m bench.operations", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--crashes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="of the load between crashes")
    parser.add_argument("--minutes", type=int, default=10, help="of pgbench")
    options = parser.parse_args()

    installation, lines = Installation.build("release"), []
    for name in options.only:
        with Cluster.temporary(installation, SETTINGS) as cluster:
            for line in parts[name](cluster, options):
                say(": ".join(line))
                lines.append(line)
    print(f"PostgreSQL {installation.major}, {machine()}.\n")
    print(table(["measurement", "result"], lines))


main()
