"""ClickBench's queries under less favourable conditions, against pgcolumnar's own hot time."""

import argparse
import os
import random
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any

from psycopg.sql import quote

from bench.clickbench.systems import Postgres, loaded
from bench.clickbench.workload import Workload, add_workload_options
from bench.measure import FLOOR_SECONDS, SERVER_SETTINGS, cpu_seconds, machine, say, table, time_ratio, timed
from harness.cluster import Connection, value
from harness.installation import Installation

PARTITION_COUNT = 100
SMALL_ROW_COUNT = 5000
CONNECTION_COUNT = 32
ESTIMATED_CORES = 16
STOCK_SETTINGS = {"shared_buffers": "128MB", "work_mem": "4MB"}

# Runs a query once, and returns the seconds that count.
Runner = Callable[[str], float]


class Bench:
    def __init__(self, ours: Postgres, queries: dict[int, str], options: argparse.Namespace) -> None:
        self.ours, self.cluster, self.queries, self.options = ours, ours.cluster, queries, options

    def seconds(self, connection: Connection, sql: str) -> float:
        clock = partial(cpu_seconds, connection.info.backend_pid) if self.options.cpu else time.perf_counter
        start = clock()
        connection.execute(sql)
        return clock() - start

    def hot(self, *runners: Runner) -> list[Sequence[float]]:
        """Each runner's best time for each query. They take turns, so that they meet the same noise."""
        best = [
            [min([run(sql) for _ in range(self.options.tries)][1:]) for run in runners]
            for sql in self.queries.values()
        ]
        return list(zip(*best, strict=True))

    def line(self, label: str, usual: Sequence[float], other: Sequence[float], floor: float) -> list[str]:
        ratios = [time_ratio(late, early, floor) for early, late in zip(usual, other, strict=True)]
        for number, early, late, ratio in zip(self.queries, usual, other, ratios, strict=True):
            say(f"{label}, Q{number}: {late * 1000:.2f} ms against {early * 1000:.2f} ms = {ratio:.2f}")
        worst, number = max(zip(ratios, self.queries, strict=True))
        mean, total = geometric_mean(ratios), sum(other) / sum(usual)
        return [label, f"{mean:.2f}", f"{total:.2f}", f"{worst:.2f} (Q{number})"]

    def against_usual(self, label: str, run: Runner) -> list[str]:
        with self.cluster.connect() as connection:
            usual, other = self.hot(partial(self.seconds, connection), run)
        return self.line(label, usual, other, FLOOR_SECONDS)

    def database(self, name: str, locale: str, *tables: str, row_count: int | None = None) -> Connection:
        """A database with its own copy of the rows, which is loaded the first time."""
        with self.cluster.connect() as connection:
            is_loaded = value(connection, "SELECT count(*) FROM pg_database WHERE datname = %s", name)
        if not is_loaded:
            say(f"loading {name}")
            path = str(self.ours.workload.hits)
            source = (
                f"PROGRAM {quote(f'head -n {row_count} {shlex.quote(path)}')}" if row_count else quote(path)
            )
            self.cluster.execute(
                "DROP DATABASE IF EXISTS loading", f"CREATE DATABASE loading TEMPLATE template0 {locale}"
            )
            # At the usual target, PostgreSQL takes minutes to analyze a hundred wide partitions.
            analyze = "SET default_statistics_target = 10", "VACUUM ANALYZE"
            statements = "CREATE EXTENSION pgcolumnar", *tables, f"COPY hits FROM {source}", *analyze
            self.cluster.execute(*statements, database="loading")
            self.cluster.execute(f"ALTER DATABASE loading RENAME TO {name}", "CHECKPOINT")
        return self.cluster.connect(name)

    def in_database(self, label: str, name: str, locale: str, *tables: str) -> list[str]:
        with self.database(name, locale, *tables) as connection:
            return self.against_usual(label, partial(self.seconds, connection))

    def stock(self) -> Iterator[list[str]]:
        times = []
        for settings in STOCK_SETTINGS, SERVER_SETTINGS:
            self.cluster.launch(settings)
            with self.cluster.connect() as connection:
                times += self.hot(partial(self.seconds, connection))
        yield self.line("stock shared_buffers and work_mem", times[1], times[0], FLOOR_SECONDS)

    def partitions(self) -> Iterator[list[str]]:
        shares = [index / PARTITION_COUNT for index in range(1, PARTITION_COUNT)]
        with self.cluster.connect() as connection:
            quantiles = "SELECT percentile_disc(%s::float8[]) WITHIN GROUP (ORDER BY EventTime) FROM hits"
            edges = ["MINVALUE", *map(quote, value(connection, quantiles, shares)), "MAXVALUE"]
        for method, key, bounds in (
            (
                "range",
                "EventTime",
                [f"FROM ({edges[i]}) TO ({edges[i + 1]})" for i in range(PARTITION_COUNT)],
            ),
            (
                "hash",
                "UserID",
                [f"WITH (MODULUS {PARTITION_COUNT}, REMAINDER {i})" for i in range(PARTITION_COUNT)],
            ),
        ):
            tables = [f"{self.ours.workload.schema} PARTITION BY {method} ({key})"] + [
                f"CREATE TABLE hits_{index} PARTITION OF hits FOR VALUES {bound} USING pgcolumnar"
                for index, bound in enumerate(bounds)
            ]
            yield self.in_database(f"{PARTITION_COUNT} {method} partitions", f"by_{method}", "", *tables)

    def collation(self) -> Iterator[list[str]]:
        create = f"{self.ours.workload.schema} USING pgcolumnar"
        yield self.in_database("en_US from libc", "libc", "LOCALE 'en_US.UTF-8'", create)
        if self.cluster.installation.major >= 15:
            yield self.in_database("en-US from ICU", "icu", "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'", create)

    def connections(self) -> Iterator[list[str]]:
        def first_statement(sql: str) -> float:
            with self.cluster.connect() as connection:
                return self.seconds(connection, sql)

        yield self.against_usual("a new connection for each query", first_statement)
        with_connecting = "the same, counting the time to connect"
        yield self.against_usual(with_connecting, lambda sql: timed(partial(first_statement, sql)))

    def small(self) -> Iterator[list[str]]:
        heap, ours = (
            self.database(
                f"small_{name}", "", f"{self.ours.workload.schema} USING {name}", row_count=SMALL_ROW_COUNT
            )
            for name in ("heap", "pgcolumnar")
        )
        with heap, ours:
            usual, other = self.hot(partial(self.seconds, heap), partial(self.seconds, ours))
        yield self.line(f"{SMALL_ROW_COUNT:,} rows, against heap", usual, other, 0)

    def concurrency(self) -> str:
        def run_all(seed: int) -> None:
            with self.cluster.connect() as connection:
                for sql in random.Random(seed).sample(list(self.queries.values()), len(self.queries)):
                    connection.execute(sql)

        alone = [timed(partial(run_all, seed)) for seed in range(4)][1:]
        with ThreadPoolExecutor(CONNECTION_COUNT) as pool:
            together = timed(lambda: list(pool.map(run_all, range(CONNECTION_COUNT))))
        ratio = sum(alone) / len(alone) * CONNECTION_COUNT / together
        return f"{CONNECTION_COUNT} connections together have {ratio:.2f} of one connection's throughput."

    def serial_share(self) -> str:
        """With one thread, what a query takes apart from its tasks is what no other thread could do."""
        totals, serials = [], []
        with self.cluster.connect(settings={"pgcolumnar.max_threads": 1}) as connection:
            for number, sql in self.queries.items():
                explain = f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}"
                runs = [value(connection, explain)[0] for _ in range(self.options.tries)]
                total, tasks = min(
                    (r["Planning Time"] + r["Execution Time"], task_time(r["Plan"])) for r in runs
                )
                say(f"Q{number}: {total - tasks:.2f} of {total:.2f} ms is serial")
                totals.append(total)
                serials.append(total - tasks)
        estimates = [s + (total - s) / ESTIMATED_CORES for total, s in zip(totals, serials, strict=True)]
        each = geometric_mean(total / estimate for total, estimate in zip(totals, estimates, strict=True))
        return (
            f"On one thread, {sum(serials) / sum(totals):.1%} of the total time is serial. By Amdahl's law, "
            f"{ESTIMATED_CORES} cores would be an estimated {sum(totals) / sum(estimates):.1f} times "
            f"as fast as one in total, and {each:.1f} times in the geometric mean."
        )


def task_time(plan: dict[str, Any]) -> float:
    return float(plan.get("Task Time", 0) + sum(map(task_time, plan.get("Plans", []))))


def main() -> None:
    tabled = {
        run.__name__: run
        for run in (Bench.stock, Bench.partitions, Bench.collation, Bench.connections, Bench.small)
    }
    told = {run.__name__: run for run in (Bench.concurrency, Bench.serial_share)}
    parser = argparse.ArgumentParser(prog="python -m bench.clickbench.conditions", description=__doc__)
    add_workload_options(parser)
    parser.add_argument("--only", nargs="+", choices=[*tabled, *told], default=[*tabled, *told])
    parser.add_argument("--cpu", action="store_true", help="compare the backend's processor time instead")
    options = parser.parse_args()
    workload = Workload.prepare(options.clickbench, options.hits, options.rows)
    ours = Postgres(workload, Installation.build("release"), "pgcolumnar", {})

    # Few machines have this locale compiled.
    locales = ours.directory / "locales"
    locales.mkdir(exist_ok=True)
    subprocess.run(["localedef", "-i", "en_US", "-f", "UTF-8", locales / "en_US.UTF-8"], check=True)
    os.environ["LOCPATH"] = str(locales)

    with loaded("pgcolumnar", ours, options.keep):
        bench = Bench(ours, workload.chosen(options.queries), options)
        lines = [line for name, run in tabled.items() if name in options.only for line in run(bench)]
        notes = [run(bench) for name, run in told.items() if name in options.only]
    print(f"{workload.hits.name}, PostgreSQL {ours.cluster.installation.major}, {machine()}.\n")
    print(table(["condition", "geometric mean", "total time", "worst query"], lines), *notes, sep="\n")


main()
