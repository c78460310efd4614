"""Load ClickBench's table into each system, time its queries, and check pgcolumnar's answers against heap."""

import argparse
import shlex
from functools import partial
from pathlib import Path

import psycopg
from psycopg.sql import quote

from bench.clickbench.answers import Reference
from bench.clickbench.report import BASELINE, Figures, Report, mean_ratio
from bench.clickbench.systems import ClickHouse, DuckDB, Postgres, System, loaded
from bench.clickbench.workload import Workload, add_workload_options
from bench.measure import cpu_seconds, machine, megabytes, peak_private_bytes, say, table, timed
from harness.cluster import value
from harness.installation import Installation, digest

SYSTEMS = ["heap", "pgcolumnar", "duckdb", "clickhouse"]
# A query this slow varies little, and gets one hot run.
SLOW_SECONDS = 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.clickbench", description=__doc__)
    add_workload_options(parser)
    add = parser.add_argument
    add("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS, help="to run (default: all)")
    add(
        "--earlier",
        nargs="*",
        choices=SYSTEMS,
        default=[BASELINE],
        help="not run, shown with their last figures",
    )
    add("--unchecked", action="store_true", help="do not load heap to check the answers")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for pgcolumnar's session")
    add("--explain", action="store_true", help="print pgcolumnar's EXPLAIN ANALYZE")
    add("--cpu", action="store_true", help="show the processor time of the backend or engine too")
    add("--memory", action="store_true", help="also measure peak memory in a COPY of 1M and of 10M rows")
    add("--updated", action="store_true", help="also time pgcolumnar with 1%% of its rows updated at random")
    add("--psql", action="store_true", help="end with psql on pgcolumnar's server")
    add("--output", type=Path, metavar="FOLDER", help="for clickbench.md and the chart, clickbench.png")
    return parser.parse_args()


def time_query(system: System, query: str, tries: int, figures: Figures) -> None:
    wall, cpu = list[float](), list[float]()
    while len(wall) < tries and not (len(wall) == 2 and wall[1] > SLOW_SECONDS):
        before = cpu_seconds(system.pid)
        wall.append(timed(partial(system.query, query)))
        cpu.append(cpu_seconds(system.pid) - before)
    figures.first[query], figures.hot[query], figures.hot_cpu[query] = wall[0], min(wall[1:]), min(cpu[1:])


def references(heap: Postgres, queries: dict[int, str]) -> dict[int, Path]:
    """Heap's answers, which are worked out once for a set of rows."""
    paths = {number: heap.workload.directory / f"answer-{digest(query)}" for number, query in queries.items()}
    if missing := [number for number, path in paths.items() if not path.exists()]:
        with loaded("heap", heap, keep=True):
            say("working out heap's answers")
            for number in missing:
                Reference.compute(heap.connection, queries[number]).save(paths[number])
    return paths


def run_queries(
    system: System,
    queries: dict[int, str],
    answers: dict[int, Path],
    options: argparse.Namespace,
    into: Figures,
) -> list[str]:
    """Returns a line for each wrong answer."""
    wrong = []
    for number, query in queries.items():
        try:
            time_query(system, query, options.tries, into)
        except psycopg.Error as error:
            raise SystemExit(
                f"Q{number} failed: {error}\nThe server's log is in {system.directory}"
            ) from None
        if answers and isinstance(system, Postgres):
            if objection := Reference.load(answers[number]).objection(system.last_rows()):
                wrong.append(f"WRONG Q{number}: {objection}")
            if options.explain:
                plan = system.connection.execute(f"EXPLAIN ANALYZE {query}")
                print(f"Q{number}: {query}", *(line for (line,) in plan), "", sep="\n")
    return wrong


def update_at_random(ours: Postgres) -> None:
    """The rows keep their values, and so the queries their answers."""
    say("updating 1% of the rows")
    column = value(
        ours.connection, "SELECT attname FROM pg_attribute WHERE attrelid = 'hits'::regclass AND attnum = 1"
    )
    ours.connection.execute(f"SELECT setseed(0); UPDATE hits SET {column} = {column} WHERE random() < 0.01")


def copy_memory(ours: Postgres) -> str:
    rows = []
    for count in 1_000_000, 10_000_000:
        say(f"copying {count:,} rows")
        # The same rows over and over, since the peak follows the widest stripe.
        first_rows = f"head -n 1000000 {shlex.quote(str(ours.workload.hits))}"
        source = f"while {first_rows}; do :; done | head -n {count}"
        with ours.cluster.connect() as connection:
            connection.execute("CREATE TABLE hits_again (LIKE hits) USING pgcolumnar")
            peak = peak_private_bytes(connection, f"COPY hits_again FROM PROGRAM {quote(source)}")
            connection.execute("DROP TABLE hits_again")
        rows.append([f"{count:,}", megabytes(peak)])
    return table(["rows in one COPY", "the backend's peak private memory"], rows)


def main() -> int:
    options = parse_arguments()
    workload = Workload.prepare(options.clickbench, options.hits, options.rows)
    queries = workload.chosen(options.queries)
    installation = Installation.build("release")
    heap = Postgres(workload, installation, "heap", {})
    ours = Postgres(workload, installation, "pgcolumnar", dict(item.split("=", 1) for item in options.set))
    systems = {
        "heap": heap,
        "pgcolumnar": ours,
        "duckdb": DuckDB(workload, workload.directory / "duckdb"),
        "clickhouse": ClickHouse(workload, workload.directory / "clickhouse"),
    }

    results, notes, wrong = {}, list[str](), list[str]()
    for name, system in systems.items():
        if name not in options.systems:
            earlier = Figures.load(system.directory) if name in options.earlier else None
            if earlier and earlier.hot.keys() >= set(queries.values()):
                results[name] = earlier
                notes.append(f"The figures of {name} are from an earlier run.")
            continue
        answers = references(heap, queries) if system is ours and not options.unchecked else {}
        with loaded(name, system, options.keep) as results[name]:
            say(f"querying {name}")
            wrong += run_queries(system, queries, answers, options, results[name])
            if system is not ours:
                continue
            if answers:
                notes.append(f"{len(queries) - len(wrong)} of {len(queries)} answers agree with heap.")
            if options.memory:
                notes.insert(0, copy_memory(ours))
            if options.updated:
                update_at_random(ours)
                wrong += run_queries(ours, queries, answers, options, updated := Figures())
                slowdown = mean_ratio(updated, results[name], queries.values())
                notes.append(
                    f"With 1% of rows updated, before any VACUUM, queries take {slowdown:.2f} of the time."
                )
            if options.psql:
                ours.cluster.open_psql()
        if options.updated:
            Figures.forget(ours.directory)

    report = Report(queries, results)
    title = f"{workload.hits.name if options.hits else f'{options.rows:,} synthetic rows'}, {machine()}"
    heading = f"{title}, Cargo profile {installation.profile}. Query times are in ms.\n"
    print(text := "\n".join([heading, report.times(options.cpu), report.summary(), *notes, *wrong]))
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
        (options.output / "clickbench.md").write_text(text + "\n")
        report.draw(options.output / "clickbench.png", f"ClickBench, {title}")
    return 1 if wrong else 0


raise SystemExit(main())
