"""Time Parquet import and export, and ClickBench on a foreign table, beside DuckDB on the same file."""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import duckdb
import pyarrow.parquet as pq
from psycopg.sql import quote

from bench.clickbench.answers import Reference
from bench.clickbench.systems import DuckDB
from bench.clickbench.workload import Workload, add_workload_options
from bench.measure import SERVER_SETTINGS, cpu_seconds, machine, megabytes, say, table, time_ratio, timed
from harness.cluster import Cluster, Connection
from harness.files import check_against_pyarrow, create_foreign_table, server_folder
from harness.installation import Installation, digest
from harness.twins import text_rows

PARTS = ["transfer", "queries"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.files", description=__doc__)
    add_workload_options(parser)
    add = parser.add_argument
    add("--parquet", type=Path, metavar="FILE", help="the same rows as Parquet (default: DuckDB writes them)")
    add("--samples", type=Path, metavar="FOLDER", help="Parquet files that must read as they do in pyarrow")
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="to run (default: all)")
    add("--cpu", action="store_true", help="measure processor time instead of elapsed time")
    return parser.parse_args()


def parquet_of(workload: Workload) -> Path:
    if not (path := workload.directory / "hits.parquet").exists():
        say("writing the rows as Parquet")
        source = DuckDB(workload, workload.directory / "duckdb-for-parquet")
        source.open(empty=True)
        source.load()
        source.query(f"COPY hits TO {quote(str(path))}")
        source.close()
        shutil.rmtree(source.directory)
    return path


class Contest:
    """Both systems, and the file."""

    def __init__(self, db: Connection, workload: Workload, file: Path, folder: Path, use_cpu: bool) -> None:
        self.db, self.workload, self.file, self.folder, self.use_cpu = db, workload, file, folder, use_cpu
        self.duck = duckdb.connect(folder / "hits.duckdb")
        self.duck.execute("SET enable_progress_bar = false")

    def _seconds(self, pid: int, action: Callable[[], object]) -> float:
        before, elapsed = cpu_seconds(pid), timed(action)
        return cpu_seconds(pid) - before if self.use_cpu else elapsed

    def ours(self, sql: str) -> float:
        return self._seconds(self.db.info.backend_pid, partial(self.db.execute, sql))

    def theirs(self, sql: str) -> float:
        return self._seconds(0, lambda: self.duck.execute(sql).fetchall())

    def transfer(self) -> str:
        file, ours, theirs = (
            quote(str(path)) for path in (self.file, self.folder / "ours", self.folder / "theirs")
        )
        self.db.execute(f"{self.workload.schema} USING pgcolumnar")
        self.duck.execute(self.workload.schema)
        say("importing")
        times = {
            "import": (
                self.ours(f"SELECT pgcolumnar.import_parquet('hits', {file})"),
                self.theirs(f"INSERT INTO hits BY NAME FROM read_parquet({file})"),
            )
        }
        self.db.execute("CHECKPOINT")
        self.duck.execute("CHECKPOINT")
        say("exporting")
        times["export"] = (
            self.ours(f"SELECT pgcolumnar.export_parquet('hits', {ours})"),
            self.theirs(f"COPY hits TO {theirs} (FORMAT parquet)"),
        )
        say("reading the export back")
        self._check_export(self.folder / "ours")
        self.db.execute("DROP TABLE hits")
        self.duck.execute("DROP TABLE hits")
        sizes = [(self.folder / name).stat().st_size for name in ("ours", "theirs")]
        rows = [[name, f"{a:.2f} s", f"{b:.2f} s", f"{a / b:.2f}"] for name, (a, b) in times.items()]
        rows.append(["exported file", *map(megabytes, sizes), f"{sizes[0] / sizes[1]:.2f}"])
        return (
            table(["", "pgcolumnar", "DuckDB", "ratio"], rows)
            + "\npyarrow and DuckDB read the export back.\n"
        )

    def _check_export(self, path: Path) -> None:
        """Against the original, row for row in pyarrow and by a checksum of all rows in DuckDB."""
        exported, original = pq.ParquetFile(path), pq.ParquetFile(self.file)
        for name in original.schema_arrow.names:
            ours = exported.read([name.lower()]).column(0)
            assert ours.equals(original.read([name]).column(0).cast(ours.type)), f"pyarrow: {name} differs"
        checksum = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM {}"
        sources = "hits", f"read_parquet({quote(str(path))})"
        found, expected = (self.duck.execute(checksum.format(source)).fetchall() for source in sources)
        assert found == expected, "DuckDB reads other values"

    def queries(self, queries: dict[int, str], tries: int) -> str:
        schema = self.workload.schema
        create_foreign_table(self.db, "hits", self.file, schema[schema.index("(") + 1 : schema.rindex(")")])
        self.duck.execute(f"CREATE VIEW hits AS FROM read_parquet({quote(str(self.file))})")
        self.db.execute("ANALYZE hits")
        times, checked = {}, 0
        for number, query in queries.items():
            say(f"Q{number}")
            ours, theirs = ([run(query) for _ in range(tries)] for run in (self.ours, self.theirs))
            times[f"Q{number}"] = min(ours[1:]), min(theirs[1:])
            # Heap's answers take minutes to work out, which is left to bench.clickbench.
            if (answer := self.workload.directory / f"answer-{digest(query)}").exists():
                result = self.db.execute(query).pgresult
                assert result is not None
                objection = Reference.load(answer).objection(list(text_rows(result)))
                assert objection is None, f"Q{number}: {objection}"
                checked += 1
        ratios = [time_ratio(ours, theirs) for ours, theirs in times.values()]
        times["total"] = sum(ours for ours, _ in times.values()), sum(theirs for _, theirs in times.values())
        rows = [
            [name, f"{a * 1000:,.1f}", f"{b * 1000:,.1f}", f"{a / b:.2f}"] for name, (a, b) in times.items()
        ]
        return (
            table(["ms", "foreign table", "DuckDB", "ratio"], rows)
            + f"\nGeometric mean of the ratios, with 1 ms added to each time: {geometric_mean(ratios):.2f}."
            + f" {checked} of {len(queries)} answers were checked against heap's, and agree.\n"
        )


def check_samples(db: Connection, samples: Path, folder: Path) -> str:
    paths = sorted(samples.glob("*.parquet"))
    for path in paths:
        say(path.name)
        check_against_pyarrow(db, Path(shutil.copy(path, folder)))
    return f"All {len(paths)} sample files read as in pyarrow.\n"


def main() -> None:
    options = parse_arguments()
    installation = Installation.build("release")
    with Cluster.temporary(installation, SERVER_SETTINGS) as cluster, server_folder() as folder:
        db = cluster.connect()
        if options.samples:
            print(check_samples(db, options.samples, folder))
        if not options.parts:
            return
        workload = Workload.prepare(options.clickbench, options.hits, options.rows)
        file = (options.parquet or parquet_of(workload)).resolve()
        contest = Contest(db, workload, file, folder, options.cpu)
        clock = "Processor" if options.cpu else "Elapsed"
        title = f"{pq.read_metadata(file).num_rows:,} rows, {machine()}"
        print(f"{title}, Cargo profile {installation.profile}. {clock} time.\n")
        if "transfer" in options.parts:
            print(contest.transfer())
        if "queries" in options.parts:
            print(contest.queries(workload.chosen(options.queries), options.tries))


main()
