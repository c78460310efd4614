"""The same SQL on heap and on pgcolumnar. Heap's rows, command tags, notices and errors are the answer."""

import itertools
import re
import select
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from psycopg import pq
from psycopg.pq.abc import PGresult

from harness.cluster import Cluster, Connection, Settings, value, wait_until

# Values stay in PostgreSQL's text form, which tells -0 from 0 and 1.0 from 1.00.
Row = tuple[str | None, ...]

METHODS = ("heap", "pgcolumnar")
# Types that a test creates have other OIDs on each side.
FIRST_USER_OID = 16384
_schema_numbers = itertools.count()


@dataclass
class Outcome:
    """What one string of SQL did. `columns` and `rows` are those of its last statement."""

    tags: list[str] = field(default_factory=list)
    columns: list[tuple[bytes | None, int, int]] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    error: str | None = None  # "SQLSTATE: message"


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def text_rows(result: PGresult) -> Iterator[Row]:
    columns = range(result.nfields)
    return (tuple([_text(result.get_value(row, i)) for i in columns]) for row in range(result.ntuples))


def _is_ordered(sql: str) -> bool:
    outer = re.sub(r"'[^']*'", "", sql).rstrip("; \n").rpartition(";")[2]
    while (shorter := re.sub(r"\([^()]*\)", "", outer)) != outer:
        outer = shorter
    return bool(re.search(r"(?i)\border\s+by\b|^\s*fetch\b", outer))


def _receive(connection: Connection, copy_data: bytes) -> Outcome:
    outcome, link = Outcome(), connection.pgconn
    connection.add_notice_handler(note := lambda notice: outcome.notices.append(notice.message_primary or ""))
    link.nonblocking = 0
    while (result := link.get_result()) is not None:
        if result.status == pq.ExecStatus.COPY_IN:
            link.put_copy_data(copy_data)
            link.put_copy_end()
        elif result.status == pq.ExecStatus.COPY_OUT:
            outcome.rows = []
            while (line := link.get_copy_data(0))[0] > 0:
                outcome.rows.append((_text(bytes(line[1])),))
        elif result.status == pq.ExecStatus.FATAL_ERROR:
            state = _text(result.error_field(pq.DiagnosticField.SQLSTATE))
            message = _text(result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message)
            outcome.error = outcome.error or f"{state}: {message}"
        else:
            outcome.tags.append(_text(result.command_status) or "")
            if not outcome.tags[-1].startswith("COPY"):
                columns = range(result.nfields)
                outcome.columns = [
                    (result.fname(i), min(result.ftype(i), FIRST_USER_OID), result.fmod(i)) for i in columns
                ]
                outcome.rows = list(text_rows(result))
    connection.remove_notice_handler(note)
    return outcome


def _difference(heap: Outcome, ours: Outcome, ordered: bool) -> str | None:
    if heap.error != ours.error:
        return f"heap: {heap.error or 'no error'}\nours: {ours.error or 'no error'}"
    expected, actual = Counter(heap.rows), Counter(ours.rows)
    if expected != actual:
        missing, extra = (
            str(list(rows.elements())[:5])[:1000] for rows in (expected - actual, actual - expected)
        )
        return f"heap has {len(heap.rows)} rows, we have {len(ours.rows)}\nmissing: {missing}\nextra: {extra}"
    if ordered and heap.rows != ours.rows:
        at = next(i for i, row in enumerate(heap.rows) if row != ours.rows[i])
        return f"the order differs at row {at}\nheap: {heap.rows[at]}\nours: {ours.rows[at]}"
    for want, got in (heap.tags, ours.tags), (heap.columns, ours.columns):
        if want != got:
            return f"heap: {want}\nours: {got}"
    if Counter(heap.notices) != Counter(ours.notices):
        return f"heap's notices: {heap.notices[:10]}\nour notices: {ours.notices[:10]}"
    return None


class Twins:
    """A pair of sessions, in two databases that differ in their default access method."""

    def __init__(self, cluster: Cluster, schema: str, settings: Settings | None = None) -> None:
        self.cluster, self.schema, self._settings = cluster, schema, settings or {}
        self.heap, self.columnar = self._both = [
            cluster.connect(method, {"search_path": f"{schema},public", **self._settings})
            for method in METHODS
        ]
        # SQLSTATEs of which a statement may run into any one first, depending on the order of the rows.
        self.interchangeable_errors: set[str] = set()
        self._sent = ""
        self._others: list[Twins] = []

    @staticmethod
    def create_databases(cluster: Cluster) -> None:
        """The databases heap and pgcolumnar. Only the second has the extension."""
        cluster.execute(*(f"CREATE DATABASE {method}" for method in METHODS))
        cluster.execute(
            "CREATE EXTENSION pgcolumnar",
            "ALTER DATABASE pgcolumnar SET default_table_access_method = pgcolumnar",
            database="pgcolumnar",
        )

    @staticmethod
    @contextmanager
    def in_new_schema(cluster: Cluster, settings: Settings | None = None) -> Iterator["Twins"]:
        twins = Twins(cluster, f"test_{next(_schema_numbers)}", settings)
        twins.run(f"CREATE SCHEMA {twins.schema}; GRANT USAGE ON SCHEMA {twins.schema} TO PUBLIC")
        try:
            yield twins
        finally:
            twins.close()

    def connect(self, cluster: Cluster | None = None) -> "Twins":
        """Another pair of sessions on the same tables, or on their copies in `cluster`."""
        self._others.append(Twins(cluster or self.cluster, self.schema, self._settings))
        return self._others[-1]

    def close(self) -> None:
        for other in self._others:
            other.close()
        for connection in self._both:
            connection.close()

    def compare(self, sql: str, *, ordered: bool | None = None, copy_data: bytes = b"") -> Outcome:
        """Both sides must do the same, whether that is to succeed or to fail.

        Row order counts under an outermost ORDER BY, which must then leave no ties, unless `ordered` says
        otherwise. `copy_data` is the input of a COPY FROM STDIN. {database} stands for the side's name.
        """
        self._send(sql)
        return self.finish(ordered=ordered, copy_data=copy_data)

    def run(self, *statements: str, ordered: bool | None = None, copy_data: bytes = b"") -> list[Row]:
        """Each statement must succeed, and alike. Returns the rows of the last."""
        __tracebackhide__ = True
        for sql in statements:
            outcome = self.compare(sql, ordered=ordered, copy_data=copy_data)
            assert outcome.error is None, f"{sql}\nfailed on heap too: {outcome.error}"
        return outcome.rows

    def fails(self, sql: str, expected: str = "", *, copy_data: bytes = b"") -> None:
        """Both sides must raise the same error, with `expected` in its SQLSTATE or message."""
        __tracebackhide__ = True
        error = self.compare(sql, copy_data=copy_data).error
        assert error and expected in error, f"{sql}\nheap was to fail with {expected!r}, but gave {error}"

    def plan(self, sql: str, options: str = "COSTS OFF") -> str:
        """EXPLAIN on the columnar side."""
        return "\n".join(line for (line,) in self.columnar.execute(f"EXPLAIN ({options}) {sql}"))

    def start(self, sql: str) -> bool:
        """Send a statement, which must wait for a lock on both sides or on neither. Returns whether it does.

        `finish` takes the outcome.
        """
        self._send(sql)
        return self.is_waiting()

    def is_waiting(self) -> bool:
        __tracebackhide__ = True
        heap, ours = (self._is_waiting(connection) for connection in self._both)
        assert heap == ours, f"{self._sent}\nonly {'heap' if heap else 'pgcolumnar'} waits"
        return heap

    def finish(self, *, ordered: bool | None = None, copy_data: bytes = b"") -> Outcome:
        __tracebackhide__ = True
        heap, ours = (_receive(connection, copy_data) for connection in self._both)
        if all(side.error and side.error[:5] in self.interchangeable_errors for side in (heap, ours)):
            heap.error = ours.error
        difference = _difference(heap, ours, _is_ordered(self._sent) if ordered is None else ordered)
        assert difference is None, f"{self._sent[:2000]}\n{difference}"
        return ours

    def _send(self, sql: str) -> None:
        self._sent = sql
        for connection in self._both:
            connection.pgconn.nonblocking = 0
            own = sql.replace("{database}", connection.info.dbname)
            connection.pgconn.send_query(own.encode(connection.info.encoding))

    def _is_waiting(self, connection: Connection) -> bool:
        link = connection.pgconn

        def is_done() -> bool:
            if link.is_busy() and select.select([link.socket], [], [], 0.002)[0]:
                link.consume_input()
            return not link.is_busy()

        if is_done():
            return False
        blocked = "SELECT pg_blocking_pids(%s) <> '{}'"
        with self.cluster.connect() as observer:
            wait_until(lambda: is_done() or value(observer, blocked, link.backend_pid), "it ends or waits")
        return not is_done()
