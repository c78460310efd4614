"""The schema, the queries and the rows. ClickBench's licence keeps the first two out of the repository."""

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
