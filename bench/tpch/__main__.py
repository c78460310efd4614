"""TPC-H's 22 queries and 14 other joins, without indexes, as time against DuckDB."""

import argparse
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import duckdb
from psycopg.errors import QueryCanceled
from psycopg.sql import quote

from bench.measure import SERVER_SETTINGS, fetch, hot_times, machine, say, table, time_ratio
from bench.tpch import workload
from bench.tpch.workload import DIMENSION_TABLES, FACT_TABLES, HERE, TEN_TABLES, Query
from harness.cluster import Cluster, Connection
from harness.installation import Installation

# The schema "heap" has heap copies of the dimension tables.
SEARCH_PATHS = {"columnar": "public", "mixed": "heap,public"}


def load(cluster: Cluster, duck_file: Path, files: Iterable[tuple[str, Path]]) -> None:
    schema, partial_file = (HERE / "tables.sql").read_text(), duck_file.with_suffix(".partial")
    partial_file.unlink(missing_ok=True)
    settings = {"default_table_access_method": "pgcolumnar"}
    with duckdb.connect(partial_file) as duck, cluster.connect(settings=settings) as ours:
        ours.execute("DROP SCHEMA IF EXISTS heap CASCADE; CREATE SCHEMA heap")
        ours.execute(f"DROP TABLE IF EXISTS {', '.join(DIMENSION_TABLES + FACT_TABLES)} CASCADE; {schema}")
        duck.execute(f"SET enable_progress_bar = false; {schema}")
        for name, file in files:
            duck.execute(f"COPY {name} FROM {quote(str(file))} (FORMAT csv, DELIMITER '|', HEADER false)")
            ours.execute(f"COPY {name} FROM {quote(str(file))} (DELIMITER '|')")
        for name in DIMENSION_TABLES:
            ours.execute(f"CREATE TABLE heap.{name} (LIKE {name}) USING heap")
            ours.execute(f"INSERT INTO heap.{name} TABLE {name}")
        ours.execute("VACUUM ANALYZE")
        ours.execute("CHECKPOINT")
    partial_file.rename(duck_file)


@dataclass
class Comparison:
    duck: duckdb.DuckDBPyConnection
    connections: dict[str, Connection]
    options: argparse.Namespace
    failures: list[str]

    def ours(self, name: str, query: Query, layout: str, expected: workload.Rows) -> tuple[float, float]:
        connection = self.connections[layout]
        connection.execute(query.before)
        try:
            if not workload.agree(fetch(connection, query.sql), expected):
                self.failures.append(f"{name} ({layout}): wrong answer")
            if self.options.explain:
                plan = fetch(connection, f"EXPLAIN (ANALYZE, TIMING OFF, BUFFERS OFF) {query.sql}")
                say("\n".join([f"{name} ({layout})", *(line for (line,) in plan)]))
            run = partial(connection.execute, query.sql)
            return hot_times(run, connection.info.backend_pid, self.options.tries)
        except QueryCanceled:
            print(f"{name} ({layout}) was cancelled. It counts as the limit, which flatters the mean.\n")
            return self.options.time_limit, self.options.time_limit
        finally:
            connection.execute(query.after)

    def times(self, name: str, query: Query) -> list[tuple[float, float]]:
        """DuckDB's wall and processor time, then those of each layout."""
        self.duck.execute(query.before.replace("create view", "create temporary view"))
        expected = query.answer or fetch(self.duck, query.sql)
        theirs = hot_times(partial(fetch, self.duck, query.sql), os.getpid(), self.options.tries)
        return [theirs, *(self.ours(name, query, layout, expected) for layout in self.connections)]

    def report(self, queries: dict[str, Query]) -> str:
        clock = int(self.options.cpu)
        rows = {name: [pair[clock] for pair in self.times(name, query)] for name, query in queries.items()}
        ratios = {name: [time_ratio(ours, row[0]) for ours in row[1:]] for name, row in rows.items()}
        lines = [
            [
                name,
                *(f"{time * 1000:,.1f}" for time in rows[name]),
                *(f"{ratio:.2f}" for ratio in ratios[name]),
            ]
            for name in queries
        ]
        for label, summary in (("geometric mean", geometric_mean), ("worst", max)):
            figures = (f"{summary(column):.2f}" for column in zip(*ratios.values(), strict=True))
            lines.append([label, *[""] * (1 + len(self.connections)), *figures])
        return table(
            ["query", "DuckDB", *self.connections, *(f"{name} / DuckDB" for name in self.connections)], lines
        )


def planning_time(cluster: Cluster) -> str:
    best = []
    for path in SEARCH_PATHS.values():
        with cluster.connect(settings={"search_path": path}) as connection:
            plans = (fetch(connection, f"EXPLAIN (SUMMARY, FORMAT JSON) {TEN_TABLES}") for _ in range(20))
            best.append(min(plan[0][0][0]["Planning Time"] for plan in plans))
    figures = (f"{figure:.2f}" for figure in (best[1], best[0], best[0] / best[1]))
    return table(["planning", "heap", "pgcolumnar", "against heap"], [["a join of ten tables", *figures]])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.tpch", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the scale factor (default: 1)")
    parser.add_argument(
        "--layouts",
        nargs="+",
        choices=SEARCH_PATHS,
        default=list(SEARCH_PATHS),
        help="columnar: every table; mixed: only lineitem and orders, and the others on heap (default: both)",
    )
    parser.add_argument("--keep", action="store_true", help="reuse the rows of the last run at this scale")
    parser.add_argument("--queries", nargs="+", help="only these, such as Q9 J3; Q or J for all of a kind")
    parser.add_argument("--tries", type=int, default=4, help="runs of each query; the first is not counted")
    parser.add_argument("--time-limit", type=int, default=15, help="seconds for one query (default: 15)")
    parser.add_argument("--cpu", action="store_true", help="processor time, without that of parallel workers")
    parser.add_argument("--explain", action="store_true", help="print EXPLAIN ANALYZE of each query")
    parser.add_argument("--stay", action="store_true", help="leave the server running, and say where")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    cluster = Cluster.persistent(Installation.build("release"), f"tpch{options.scale:g}")
    cluster.launch(SERVER_SETTINGS | {"max_wal_size": "1GB"})
    try:
        duck_file = cluster.directory / "rows.duckdb"
        if not options.keep:
            duck_file.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=cluster.directory) as scratch:
            os.chmod(scratch, 0o755)  # The server may run as another user.
            suites = [workload.official_queries(Path(scratch), options.scale), workload.other_queries()]
            if not duck_file.exists():
                say("loading")
                load(cluster, duck_file, workload.row_files(Path(scratch), options.scale))
        connections = {
            layout: cluster.connect(
                settings={"search_path": SEARCH_PATHS[layout], "statement_timeout": f"{options.time_limit}s"}
            )
            for layout in options.layouts
        }
        comparison = Comparison(duckdb.connect(duck_file, read_only=True), connections, options, [])
        comparison.duck.execute("SET enable_progress_bar = false")
        print(f"PostgreSQL {cluster.installation.major}, DuckDB {duckdb.__version__}, {machine()}.")
        print(f"Scale factor {options.scale:g}. Hot {'processor ' if options.cpu else ''}times in ms.\n")
        for suite in suites:
            wanted = set(options.queries or suite)
            if queries := {name: query for name, query in suite.items() if wanted & {name, name[0]}}:
                print(comparison.report(queries), flush=True)
        if not options.queries:
            print(planning_time(cluster))
    finally:
        if options.stay:
            say(f"PGHOST={cluster.directory} PGUSER=postgres")
        else:
            cluster.stop()
    if comparison.failures:
        raise SystemExit("\n".join(comparison.failures))


main()
