"""Row-at-a-time work and bulk changes, as time against heap, with synchronous_commit off."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from bench.measure import machine, megabytes, pgbench_rate, say, seconds, table
from harness.cluster import Cluster, value
from harness.installation import Installation
from harness.twins import METHODS, Twins

SETTINGS = {"shared_buffers": "4GB", "work_mem": "256MB", "max_wal_size": "8GB", "synchronous_commit": "off"}
ROUNDS = 3
EVENTS = "events (id bigint, at timestamptz, account int, amount numeric(10, 2), note text)"
INSERT = r"""\set id random(1, 1000000000)
INSERT INTO events VALUES (:id, now(), :id % 1000, :id % 9973 / 100.0, 'note ' || :id % 100);"""
WIDE_ROWS = 500_000
BULK_ROWS = 1_000_000

Line = list[str]


def line(name: str, figures: list[float], show: Callable[[float], str]) -> Line:
    return [name, *map(show, figures), f"{figures[1] / figures[0]:.2f}"]


def in_turns(measure: Callable[[str], float]) -> list[float]:
    """Each side's median. Taking turns spreads the machine's noise over both."""
    rounds = [[measure(method) for method in METHODS] for _ in range(ROUNDS)]
    return [median(side) for side in zip(*rounds, strict=True)]


def latency(cluster: Cluster, name: str, duration: int, *options: str, script: str = "") -> Line:
    times = in_turns(
        lambda method: 1 / pgbench_rate(cluster, method, f"-T{duration}", *options, script=script)
    )
    return line(name, times, lambda time: f"{time * 1e6:,.0f} µs")


def pgbench(cluster: Cluster, duration: int) -> Iterator[Line]:
    for method in METHODS:
        cluster.run("pgbench", "--initialize", "--scale=10", "--quiet", method)
    yield latency(cluster, "key look-up (pgbench -S)", duration, "--select-only")
    yield latency(cluster, "pgbench's default transaction", duration)


def insert(cluster: Cluster, duration: int) -> Iterator[Line]:
    sizes, wal = [], []
    for method in METHODS:
        with cluster.connect(method) as connection:
            connection.execute(f"DROP TABLE IF EXISTS events; CREATE TABLE {EVENTS}")
            start = value(connection, "SELECT pg_current_wal_insert_lsn()::text")
            pgbench_rate(cluster, method, "--transactions=20000", script=INSERT)
            wal.append(float(value(connection, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start)))
            sizes.append(value(connection, "SELECT pg_total_relation_size('events')"))
    yield line("20,000 single-row commits: space", sizes, megabytes)
    yield line("20,000 single-row commits: WAL", wal, megabytes)
    yield latency(cluster, "single-row INSERT", duration, script=INSERT)


def bulk(cluster: Cluster, _duration: int) -> Iterator[Line]:
    def change(method: str, sql: str) -> float:
        with cluster.connect(method) as connection:
            connection.execute(f"DROP TABLE IF EXISTS events; CREATE TABLE {EVENTS}")
            connection.execute(
                "INSERT INTO events SELECT g, now() + g * interval '1 s', abs(hashint4(g) % 1000),"
                f" g % 9973 / 100.0, 'note ' || g % 100 FROM generate_series(1, {BULK_ROWS}) g"
            )
            connection.execute("VACUUM ANALYZE events")
            return seconds(connection, sql)

    for verb in "DELETE FROM events", "UPDATE events SET amount = amount + 1":
        for name, condition in (
            ("the older half", f"id <= {BULK_ROWS // 2}"),
            ("a random half", "account < 500"),
        ):
            times = in_turns(partial(change, sql=f"{verb} WHERE {condition}"))
            yield line(
                f"{verb[:6]} {name} of {BULK_ROWS:,} rows", times, lambda time: f"{time * 1000:,.0f} ms"
            )


def wide(cluster: Cluster, duration: int) -> Iterator[Line]:
    """A web log's mix of types: mostly small integers and repeated labels, and a few long strings."""
    kinds = ["(hashint4(g / 4 + {n}) % ({n} + 1))::smallint"] * 6 + [
        "hashint4(g + {n}) % 100000",
        "hashint4(g / 4 + {n})",
        "hashint8extended(g, {n})",
        "timestamp '2025-01-01' + (g + {n}) * interval '1 s'",
        "'label ' || hashint4(g / 4 + {n}) % 50",
        "CASE WHEN g % 50 = 0 THEN 'rare ' || g + {n} ELSE '' END",
        "'https://site' || g / 1000 || '.example/articles/' || hashint4(g + {n}) % 100000",
    ]
    columns = ", ".join(f"{kinds[n % len(kinds)].format(n=n)} AS c{n}" for n in range(104))
    for method in METHODS:
        cluster.execute(
            f"CREATE TABLE wide AS SELECT g AS id, {columns} FROM generate_series(1, {WIDE_ROWS}) g",
            "ALTER TABLE wide ADD PRIMARY KEY (id)",
            "VACUUM ANALYZE wide",
            database=method,
        )
    script = f"\\set id random(1, {WIDE_ROWS})\nSELECT * FROM wide WHERE id = :id;"
    yield latency(cluster, "a 105-column row by index", duration, script=script)


def main() -> None:
    parts = {part.__name__: part for part in (insert, pgbench, bulk, wide)}
    parser = argparse.ArgumentParser(prog="python -m bench.transactions", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=int, default=3, help="for each run of pgbench (default: 3)")
    options = parser.parse_args()

    lines: list[Line] = []
    with Cluster.temporary(Installation.build("release"), SETTINGS) as cluster:
        Twins.create_databases(cluster)
        for name in options.only:
            say(f"measuring {name}")
            lines += parts[name](cluster, options.seconds)
        print(f"PostgreSQL {cluster.installation.major}, {machine()}, one client, median of {ROUNDS} runs.\n")
    print(table(["work", *METHODS, "against heap"], lines))


main()
