"""The schema, the queries and the rows. ClickBench's licence keeps the first two out of the repository."""

import argparse
import hashlib
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from bench.measure import say
from harness.installation import cache_directory, digest

SOURCE = "https://raw.githubusercontent.com/ClickHouse/ClickBench/faa7e58/postgresql"


@dataclass(frozen=True)
class Workload:
    schema: str
    queries: list[str]
    hits: Path
    # Names the directories of whatever is derived from these rows.
    key: str

    @staticmethod
    def prepare(folder: Path | None, hits: Path | None, rows: int) -> "Workload":
        schema, queries = (_read(name, folder) for name in ("create.sql", "queries.sql"))
        hits = (hits or _generate(schema, rows)).resolve()
        key = digest(f"{schema} {hits} {hits.stat().st_size} {hits.stat().st_mtime}")
        return Workload(schema.strip("; \n"), [q.rstrip("; ") for q in queries.splitlines() if q], hits, key)

    @property
    def directory(self) -> Path:
        return _home(self.key)

    def chosen(self, numbers: list[int] | None) -> dict[int, str]:
        return {number: self.queries[number] for number in numbers or range(len(self.queries))}


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clickbench", type=Path, metavar="FOLDER", help="with create.sql and queries.sql (default: fetch)")
    add("--hits", type=Path, metavar="TSV", help="the rows to load (default: generate synthetic ones)")
    add("--rows", type=int, default=5_000_000, help="how many to generate (default: %(default)s)")
    add("--keep", action="store_true", help="use the rows that an earlier run loaded")
    add("--queries", type=_query_numbers, metavar="0,7-9", help="numbered from 0 (default: all)")
    tries = "runs of each query; hot is the best after the first (default: 3)"
    add("--tries", type=int, choices=range(2, 101), metavar="N", default=3, help=tries)


def _query_numbers(text: str) -> list[int]:
    bounds = [list(map(int, part.split("-"))) for part in text.split(",")]
    return [number for bound in bounds for number in range(bound[0], bound[-1] + 1)]


def _home(name: str) -> Path:
    path = cache_directory() / "clickbench" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def _read(name: str, folder: Path | None) -> str:
    path = (folder or _home("source")) / name
    if not folder and not path.exists():
        try:
            with urllib.request.urlopen(f"{SOURCE}/{name}", timeout=30) as response:
                path.write_bytes(response.read())
        except OSError as error:
            raise SystemExit(f"could not fetch {SOURCE}/{name} ({error}): pass --clickbench FOLDER") from None
    say(f"{name}: sha256 {hashlib.sha256(path.read_bytes()).hexdigest()}")
    return path.read_text()


def _generate(schema: str, rows: int) -> Path:
    path = _home("synthetic") / f"hits-{rows}-{digest(schema)}.tsv"
    if not path.exists():
        from bench.clickbench.make_hits import write_hits

        say(f"generating {rows:,} synthetic rows")
        write_hits(partial := path.with_suffix(".partial"), schema, rows)
        partial.rename(path)
    return path
