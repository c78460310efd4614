"""The systems under test. Each gets the same schema, rows and query text, with no index and no sort key."""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from psycopg.sql import quote

from bench.clickbench.report import Figures
from bench.clickbench.workload import Workload
from bench.measure import SERVER_SETTINGS, say, timed
from harness.cluster import Cluster, Settings, value
from harness.installation import Installation
from harness.twins import Row, text_rows

# How DuckDB reads the text format of PostgreSQL's COPY.
DUCKDB_TEXT_FORMAT = r"FORMAT csv, DELIMITER '\t', QUOTE '', ESCAPE '', HEADER false, NULLSTR '\N'"


class System(ABC):
    """`directory` holds the loaded rows."""

    def __init__(self, workload: Workload, directory: Path) -> None:
        self.workload, self.directory = workload, directory
        self.pid = os.getpid()

    @abstractmethod
    def open(self, empty: bool) -> str:
        """Start with cold caches of its own, and with an empty table if asked. Returns the version."""

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def settle(self) -> int:
        """Finish what loading left to the background. Returns the table's size in bytes."""

    @abstractmethod
    def query(self, sql: str) -> None:
        """Run a query and receive its rows."""

    @abstractmethod
    def close(self) -> None: ...


@contextmanager
def loaded(name: str, system: System, keep: bool) -> Iterator[Figures]:
    figures = Figures.load(system.directory) if keep else None
    if figures is None:
        say(f"loading {name}")
        Figures.forget(system.directory)
        figures = Figures(version=system.open(empty=True))
        try:
            figures.load_seconds = timed(system.load)
            figures.size_bytes = system.settle()
        finally:
            system.close()
        figures.save(system.directory)
    system.open(empty=False)
    try:
        yield figures
        figures.save(system.directory)
    finally:
        system.close()


class Postgres(System):
    def __init__(
        self, workload: Workload, installation: Installation, method: str, settings: Settings
    ) -> None:
        # Heap's rows are the same for every checkout.
        if method == "heap":
            self.cluster = Cluster(installation, workload.directory / f"heap-{installation.major}")
        else:
            self.cluster = Cluster.persistent(installation, workload.key)
        super().__init__(workload, self.cluster.directory)
        self.method, self.settings = method, settings

    def open(self, empty: bool) -> str:
        if empty and self.cluster.data.exists():
            self.cluster.stop("immediate")
            shutil.rmtree(self.cluster.data)
        self.cluster.launch(SERVER_SETTINGS)
        self.connection = self.cluster.connect(settings=self.settings)
        self.pid = self.connection.info.backend_pid
        if empty:
            self.connection.execute(f"{self.workload.schema} USING {self.method}")
        return f"PostgreSQL {value(self.connection, 'SHOW server_version').split()[0]}"

    def load(self) -> None:
        self.connection.execute(f"COPY hits FROM {quote(str(self.workload.hits))}")

    def settle(self) -> int:
        self.connection.execute("VACUUM ANALYZE hits")
        return int(value(self.connection, "SELECT pg_total_relation_size('hits')"))

    def query(self, sql: str) -> None:
        self._result = self.connection.execute(sql).pgresult

    def last_rows(self) -> list[Row]:
        assert self._result is not None
        return list(text_rows(self._result))

    def close(self) -> None:
        self.cluster.stop()


class DuckDB(System):
    def open(self, empty: bool) -> str:
        import duckdb

        self.file = self.directory / "hits.duckdb"
        if empty:
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir()
        self.connection = duckdb.connect(self.file, read_only=not empty)
        self.connection.execute("SET enable_progress_bar = false")
        if empty:
            self.connection.execute(self.workload.schema)
        return f"DuckDB {duckdb.__version__}"

    def load(self) -> None:
        self.connection.execute(f"COPY hits FROM {quote(str(self.workload.hits))} ({DUCKDB_TEXT_FORMAT})")

    def settle(self) -> int:
        self.connection.execute("CHECKPOINT")
        return self.file.stat().st_size

    def query(self, sql: str) -> None:
        self.connection.execute(sql).fetchall()

    def close(self) -> None:
        self.connection.close()


class ClickHouse(System):
    def open(self, empty: bool) -> str:
        from chdb import session

        if empty:
            shutil.rmtree(self.directory, ignore_errors=True)
        self.session = session.Session(str(self.directory))
        self._run("CREATE DATABASE IF NOT EXISTS bench")
        self._run("USE bench")
        if empty:
            self._run(f"{self.workload.schema} ENGINE = MergeTree ORDER BY tuple()")
        else:
            self._run("SYSTEM STOP MERGES")
        return f"ClickHouse {self._value('SELECT version()')}"

    def load(self) -> None:
        self._run(f"INSERT INTO hits FROM INFILE {quote(str(self.workload.hits))} FORMAT TSV")

    def settle(self) -> int:
        while int(self._value("SELECT count() FROM system.merges")):
            time.sleep(0.5)
        return int(self._value("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND table = 'hits'"))

    def query(self, sql: str) -> None:
        self._run(sql)

    def close(self) -> None:
        self.session.close()

    def _run(self, sql: str) -> Any:
        return self.session.query(sql, "TSV")

    def _value(self, sql: str) -> str:
        return str(self._run(sql)).strip()
