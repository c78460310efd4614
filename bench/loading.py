"""Time loading hits into heap, pgcolumnar and DuckDB. Each load is a new connection's first command."""

import argparse
import itertools
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from bench.clickbench.systems import DUCKDB_TEXT_FORMAT
from bench.clickbench.workload import Workload
from bench.measure import SERVER_SETTINGS, machine, megabytes, say, table, timed
from harness.cluster import Cluster, value
from harness.installation import Installation
from harness.twins import METHODS

PARTITION_COUNT = 8
SMALL_ROW_COUNT = 2000
DUCKDB_OPTIONS = {
    "text": DUCKDB_TEXT_FORMAT,
    "csv": "FORMAT csv, HEADER false, ALLOW_QUOTED_NULLS false",
}


@dataclass(frozen=True)
class Load:
    name: str
    # For psql, and for DuckDB unless it has nothing like it.
    command: str
    duckdb_command: str | None = None
    target: str = "plain"
    tries: int = 1


def loads(files: dict[str, Path]) -> Iterator[Load]:
    def copy(name: str, file: str, verb: str = "COPY", target: str = "plain", tries: int = 1) -> Load:
        style = "csv" if file == "csv" else "text"
        duck = (
            f"COPY hits FROM '{files[file]}' ({DUCKDB_OPTIONS[style]})" if target != "partitioned" else None
        )
        return Load(name, f"{verb} hits FROM '{files[file]}' (FORMAT {style})", duck, target, tries)

    yield copy("text file", "text")
    yield copy("CSV file", "csv")
    yield copy("text through psql", "text", "\\copy")
    yield copy("CSV through psql", "csv", "\\copy")
    yield copy(f"{PARTITION_COUNT} hash partitions", "text", target="partitioned")
    yield copy("with an index", "text", target="indexed")
    yield copy(f"{SMALL_ROW_COUNT:,} rows", "small", tries=5)
    yield Load("INSERT from heap", "INSERT INTO hits TABLE source")
    yield Load("INSERT from pgcolumnar", "INSERT INTO hits TABLE columnar_source")
    yield Load("CREATE TABLE AS", "CREATE TABLE hits USING {method} AS TABLE source", target="none")
    yield Load("SET ACCESS METHOD", "ALTER TABLE hits SET ACCESS METHOD {method}", target="filled")


def create_target(cluster: Cluster, schema: str, target: str, method: str) -> None:
    other = METHODS[method == "heap"]
    partition = f"PARTITION OF hits FOR VALUES WITH (MODULUS {PARTITION_COUNT}, REMAINDER"
    statements = {
        "none": [],
        "plain": [f"{schema} USING {method}"],
        "indexed": [f"{schema} USING {method}", "CREATE INDEX ON hits (UserID)"],
        "filled": [f"CREATE TABLE hits USING {other} AS TABLE source"],
        "partitioned": [
            f"{schema} PARTITION BY HASH (UserID)",
            *(f"CREATE TABLE hits{n} {partition} {n}) USING {method}" for n in range(PARTITION_COUNT)),
        ],
    }
    cluster.execute("DROP TABLE IF EXISTS hits", *statements[target], "CHECKPOINT")


def time_postgres(
    cluster: Cluster, schema: str, load: Load, method: str, row_count: int
) -> tuple[float, int]:
    """Seconds, with starting psql, and the table's size."""
    create_target(cluster, schema, load.target, method)
    psql = ["psql", "--no-psqlrc", "--quiet", "--command", load.command.replace("{method}", method)]
    seconds = timed(lambda: subprocess.run(psql, env=cluster.environment(), check=True))
    with cluster.connect() as connection:
        assert value(connection, "SELECT count(*) FROM hits") == row_count
        size = "SELECT sum(pg_table_size(oid)) FROM pg_class WHERE relname ~ '^hits' AND relkind = 'r'"
        return seconds, int(value(connection, size))


def time_duckdb(file: Path, schema: str, load: Load) -> tuple[float, int]:
    assert load.duckdb_command
    with duckdb.connect(file) as connection:
        connection.execute(f"SET enable_progress_bar = false; {schema}")
        if load.target == "indexed":
            connection.execute("CREATE INDEX by_user ON hits (UserID)")
        seconds = timed(lambda: connection.execute(load.duckdb_command))
    size = file.stat().st_size
    file.unlink()
    return seconds, size


def prepare(cluster: Cluster, workload: Workload, row_count: int) -> dict[str, Path]:
    files = {name: cluster.directory / f"hits.{name}" for name in ("text", "csv", "small")}
    for name, count in ("text", row_count), ("small", SMALL_ROW_COUNT):
        with workload.hits.open("rb") as source, files[name].open("wb") as target:
            target.writelines(itertools.islice(source, count))
    cluster.execute(
        f"{workload.schema} USING heap",
        f"COPY hits FROM '{files['text']}'",
        "ALTER TABLE hits RENAME TO source",
        "CREATE TABLE columnar_source USING pgcolumnar AS TABLE source",
        f"COPY source TO '{files['csv']}' (FORMAT csv)",
        "VACUUM ANALYZE",
    )
    return files


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loading", description=__doc__)
    add = parser.add_argument
    add("--clickbench", type=Path, metavar="FOLDER", help="with create.sql and queries.sql (default: fetch)")
    add("--hits", type=Path, metavar="TSV", help="the rows to load (default: generate synthetic ones)")
    add("--rows", type=int, default=1_000_000, help="how many of them (default: %(default)s)")
    add(
        "--loads",
        nargs="+",
        default=[""],
        metavar="WORD",
        help="only the loads with one of these in their name",
    )
    options = parser.parse_args()
    workload = Workload.prepare(options.clickbench, options.hits, options.rows)

    lines = []
    with Cluster.temporary(Installation.build("release"), SERVER_SETTINGS) as cluster:
        files = prepare(cluster, workload, options.rows)
        with cluster.connect() as connection:
            row_count = value(connection, "SELECT count(*) FROM source")
        for load in loads(files):
            is_possible = load.target != "filled" or cluster.installation.major >= 15
            if not is_possible or not any(word in load.name for word in options.loads):
                continue
            say(load.name)
            count = min(row_count, SMALL_ROW_COUNT) if "hits.small" in load.command else row_count
            (heap, _), (ours, our_size) = (
                min(time_postgres(cluster, workload.schema, load, method, count) for _ in range(load.tries))
                for method in METHODS
            )
            duck_cells, size_ratio = ["", ""], ""
            if load.duckdb_command:
                file = cluster.directory / "hits.duckdb"
                duck, duck_size = min(time_duckdb(file, workload.schema, load) for _ in range(load.tries))
                duck_cells, size_ratio = [f"{duck:.3f}", f"{ours / duck:.2f}"], f"{our_size / duck_size:.2f}"
            heap_cells = f"{heap:.3f}", f"{ours / heap:.2f}"
            lines.append(
                [load.name, f"{ours:.3f}", *heap_cells, *duck_cells, megabytes(our_size), size_ratio]
            )
        print(f"PostgreSQL {cluster.installation.major}, DuckDB {duckdb.__version__}, {machine()}.")
    header = ["load", "pgcolumnar", "heap", "ratio", "DuckDB", "ratio", "size", "against DuckDB"]
    print(f"{row_count:,} rows. Times in seconds.\n\n{table(header, lines)}")


main()
