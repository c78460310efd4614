"""Forty queries on four generated tables, as time against DuckDB, and the cost of spilling."""

import argparse
import math
import os
from decimal import Decimal
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import duckdb
from psycopg.sql import quote

from bench.measure import (
    SERVER_SETTINGS,
    fetch,
    hot_times,
    machine,
    megabytes,
    peak_private_bytes,
    say,
    seconds,
    table,
    time_ratio,
)
from harness.cluster import Cluster, Connection
from harness.installation import Installation

HERE = Path(__file__).parent
TABLES = ("readings", "sales", "visits", "events")
SPILLED_GROUPS = 10_000_000
SPILL_BUDGET = "64MB"


def load(duck: duckdb.DuckDBPyConnection, ours: Connection, row_count: int, scratch: Path) -> None:
    schema = (HERE / "tables.sql").read_text()
    duck.execute("CREATE TYPE jsonb AS json")
    duck.execute(f"{schema} SET VARIABLE rows = {row_count}; {(HERE / 'rows.sql').read_text()} CHECKPOINT")
    ours.execute(f"DROP TABLE IF EXISTS {', '.join(TABLES)}; {schema}")
    for name in TABLES:
        duck.execute(f"COPY {name} TO {quote(str(scratch))} (FORMAT csv, HEADER false)")
        ours.execute(f"COPY {name} FROM {quote(str(scratch))} (FORMAT csv)")
        ours.execute(f"VACUUM ANALYZE {name}")
        scratch.unlink()


def agree(left: Any, right: Any) -> bool:
    """DuckDB averages in floating point, and the order of a sum of floats is open."""
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(agree, left, right))
    if isinstance(left, float | Decimal) and right is not None:
        return math.isclose(left, right, rel_tol=1e-6)
    return bool(left == right)


def compare(duck: Any, ours: Connection, queries: dict[int, str], tries: int) -> tuple[str, list[int]]:
    lines, ratios, wrong = [], [], []
    for number, sql in queries.items():
        our_times = hot_times(partial(ours.execute, sql), ours.info.backend_pid, tries)
        duck_times = hot_times(partial(fetch, duck, sql), os.getpid(), tries)
        ratios.append(time_ratio(our_times[0], duck_times[0]))
        figures = (f"{time * 1000:,.1f}" for time in (*our_times, *duck_times))
        lines.append([f"Q{number}", *figures, f"{ratios[-1]:.2f}"])
        wrong += [] if agree(fetch(ours, sql), fetch(duck, sql)) else [number]
    lines.append(["geometric mean", "", "", "", "", f"{geometric_mean(ratios):.2f}"])
    return table(["query", "pgcolumnar", "CPU", "DuckDB", "CPU", "against DuckDB"], lines), wrong


def spill(cluster: Cluster) -> str:
    cluster.execute(
        "CREATE TABLE IF NOT EXISTS pairs USING pgcolumnar AS SELECT hashint8extended(g, 0) AS key, "
        f"g % 1000 AS amount FROM generate_series(1::bigint, {SPILLED_GROUPS}) g",
        "VACUUM ANALYZE pairs",
    )
    sql, lines = "SELECT key, sum(amount) FROM pairs GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10", []
    for name, settings in (("default", {}), (SPILL_BUDGET, {"pgcolumnar.max_memory": SPILL_BUDGET})):
        with cluster.connect(settings=settings) as connection:
            peak = peak_private_bytes(connection, sql)
            best = min(seconds(connection, sql) for _ in range(3))
        lines.append([name, f"{best * 1000:,.0f}", megabytes(peak)])
    return table([f"budget for {SPILLED_GROUPS:,} groups", "time", "backend's peak memory"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.analytics", description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="of each table (default: 5M)")
    parser.add_argument("--keep", action="store_true", help="reuse the rows of the last run")
    parser.add_argument("--file", type=Path, default=HERE / "held_out.sql", help="with a query on each line")
    parser.add_argument("--queries", type=int, nargs="+", help="only these, counted from 0, and no spilling")
    parser.add_argument(
        "--tries", type=int, default=3, help="runs of each query, of which the first is not counted"
    )
    options = parser.parse_args()
    texts = options.file.read_text().splitlines()
    queries = {number: texts[number] for number in options.queries or range(len(texts))}

    cluster = Cluster.persistent(Installation.build("release"), "analytics")
    cluster.launch(SERVER_SETTINGS)
    try:
        file = cluster.directory / "rows.duckdb"
        must_load = not (options.keep and file.exists())
        if must_load:
            file.unlink(missing_ok=True)
        ours = cluster.connect(settings={"default_table_access_method": "pgcolumnar"})
        duck = duckdb.connect(file)
        duck.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        if must_load:
            say("loading")
            load(duck, ours, options.rows, cluster.directory / "rows.csv")
        times, wrong = compare(duck, ours, queries, options.tries)
        print(f"PostgreSQL {cluster.installation.major}, DuckDB {duckdb.__version__}, {machine()}.")
        print(f"Synthetic rows. Hot times in ms.\n\n{times}\n{'' if options.queries else spill(cluster)}")
    finally:
        cluster.stop()
    if wrong:
        raise SystemExit(f"These queries' answers differ from DuckDB's: {wrong}")


main()
