"""A PostgreSQL server in a private directory, reached only through a Unix socket there."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from harness.installation import Installation, checkout_directory

Connection = psycopg.Connection[tuple[Any, ...]]
Settings = Mapping[str, object]

_TROUBLE = re.compile(r".*(?:terminated by signal|PANIC:|TRAP:|WARNING: .*(?:leak|was not closed)).*")


def wait_until(condition: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting until {what}")
        time.sleep(0.005)


def value(connection: Connection, sql: str, *parameters: object) -> Any:
    """The first column of a query's only row."""
    [row] = connection.execute(sql, parameters or None).fetchall()
    return row[0]


def _server_user() -> dict[str, Any]:
    """Arguments for subprocess: PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class Cluster:
    def __init__(self, installation: Installation, directory: Path) -> None:
        self.installation = installation
        self.directory = directory
        self.data = directory / "data"
        self.log = directory / "server.log"
        self._log_position = 0
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if user := _server_user():
            os.chown(directory, user["user"], user["group"])

    @staticmethod
    def persistent(installation: Installation, name: str) -> "Cluster":
        """A cluster of this checkout that outlives the process."""
        return Cluster(installation, checkout_directory() / f"cluster-{name}-{installation.major}")

    @staticmethod
    @contextmanager
    def scratch(installation: Installation) -> Iterator["Cluster"]:
        """A throw-away cluster that has no data directory yet."""
        cluster = Cluster(installation, Path(tempfile.mkdtemp(prefix="pgcolumnar-")))
        try:
            yield cluster
        finally:
            cluster.destroy()

    @staticmethod
    @contextmanager
    def temporary(installation: Installation, settings: Settings | None = None) -> Iterator["Cluster"]:
        """A running throw-away cluster."""
        with Cluster.scratch(installation) as cluster:
            cluster.launch(settings)
            yield cluster

    @contextmanager
    def standby(self, settings: Settings | None = None) -> Iterator["Cluster"]:
        """A running throw-away hot standby of this cluster."""
        with Cluster.scratch(self.installation) as standby:
            self.back_up(standby, "--write-recovery-conf")
            standby.configure(settings or {})
            standby.start()
            yield standby

    def launch(self, settings: Settings | None = None) -> None:
        """(Re)start the server; the first time, create it, with the extension in the database postgres."""
        if self.data.exists():
            self.stop()
        else:
            self.initialize()
        self.configure(settings or {})
        self.start()
        self.execute("CREATE EXTENSION IF NOT EXISTS pgcolumnar")

    def initialize(self) -> None:
        options = "--no-sync --data-checksums --auth=trust --username=postgres --encoding=UTF8"
        self.run("initdb", *options.split(), "--locale=C.UTF-8")
        self.configure({"timezone": "UTC", "log_line_prefix": "%m [%p] "})

    def configure(self, settings: Settings) -> None:
        """Change settings, from the next start on."""
        private = {"listen_addresses": "", "unix_socket_directories": self.directory}
        with (self.data / "postgresql.conf").open("a") as file:
            for name, setting in {**settings, **private}.items():
                quoted = str(setting).replace("'", "''")
                file.write(f"{name} = '{quoted}'\n")

    def start(self) -> None:
        try:
            self.run("pg_ctl", "start", "--timeout=300", "--log", self.log)
        except RuntimeError:
            raise RuntimeError(f"the server does not start:\n{self.read_log()[-3000:]}") from None

    def is_running(self) -> bool:
        status = ["pg_ctl", "status"]
        return subprocess.run(status, capture_output=True, **self._as_server()).returncode == 0

    def stop(self, mode: str = "fast") -> None:
        if self.is_running():
            self.run("pg_ctl", "stop", "--timeout=300", f"--mode={mode}")

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash(self) -> None:
        """Stop without a checkpoint, and recover."""
        self.stop("immediate")
        self.start()

    def kill_backend(self, pid: int) -> None:
        """SIGKILL one of this server's backends, and wait for the recovery that follows."""
        start = self.log.stat().st_size
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "ready to accept" in self.read_log(start), "the server has recovered")

    def destroy(self) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)

    def back_up(self, target: "Cluster", *options: str) -> None:
        self.run("pg_basebackup", "--pgdata", target.data, "--checkpoint=fast", "--no-sync", *options)

    def catch_up(self, primary: "Cluster") -> None:
        """Wait until this standby has replayed all that the primary has done."""
        with primary.connect() as source, self.connect() as standby:
            # A commit record flushes everything before it.
            source.execute("SELECT pg_logical_emit_message(true, 'flush', '')")
            position = value(source, "SELECT pg_current_wal_flush_lsn()::text")
            replayed = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
            wait_until(lambda: value(standby, replayed, position), "the standby has caught up")

    def connect(self, database: str = "postgres", settings: Settings | None = None) -> Connection:
        """A connection in autocommit mode."""
        options = " ".join(f"-c {name}={setting}" for name, setting in (settings or {}).items())
        return psycopg.connect(
            self.address(database), options=options, autocommit=True, prepare_threshold=None
        )

    def address(self, database: str = "postgres") -> str:
        return f"host={self.directory} port=5432 user=postgres dbname={database}"

    def execute(self, *statements: str, database: str = "postgres") -> None:
        with self.connect(database) as connection:
            for statement in statements:
                connection.execute(statement)

    def wait_until_ready(self) -> None:
        probe = ["pg_isready", "--quiet"]
        wait_until(lambda: subprocess.call(probe, env=self.environment()) == 0, "the server is ready")

    def environment(self) -> dict[str, str]:
        """Variables that point PostgreSQL's programs at this cluster, and at no other."""
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("PG")}
        return inherited | {
            "PATH": f"{self.installation.bin}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            "PGDATA": str(self.data),
            "PGHOST": str(self.directory),
            "PGUSER": "postgres",
            "PGDATABASE": "postgres",
        }

    def run(self, program: str, *arguments: str | Path, stdin: str = "") -> str:
        """Run a program as the server's user; return its output, with its errors mixed in."""
        done = subprocess.run(
            [program, *arguments],
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **self._as_server(),
        )
        if done.returncode:
            raise RuntimeError(f"{program} exited with {done.returncode}:\n{done.stdout[-3000:]}")
        return str(done.stdout)

    def open_psql(self, *arguments: str) -> int:
        """psql on this process's terminal, with the interrupts left to it."""
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        status = subprocess.call(["psql", *arguments], env=self.environment())
        signal.signal(signal.SIGINT, previous)
        return status

    def read_log(self, start: int = 0) -> str:
        with self.log.open("rb") as file:
            file.seek(start)
            return file.read().decode(errors="replace")

    def new_trouble(self) -> list[str]:
        """The crashes and resource leaks that were logged since the last call."""
        start, self._log_position = self._log_position, self.log.stat().st_size
        return [line for line in self.read_log(start).splitlines() if _TROUBLE.match(line)]

    def _as_server(self) -> dict[str, Any]:
        return {"cwd": self.directory, "env": self.environment(), **_server_user()}
