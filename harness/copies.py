"""One COPY FROM on heap and on pgcolumnar, compared in all that it reports."""

import re
from dataclasses import dataclass, field
from typing import Literal

from psycopg import errors, pq

from harness.cluster import Connection
from harness.twins import Twins

Route = Literal["stdin", "file", "program"]
FIELDS = ("SQLSTATE", "MESSAGE_PRIMARY", "MESSAGE_DETAIL", "MESSAGE_HINT", "CONTEXT")


@dataclass
class Copied:
    tag: bytes | None = None
    error: dict[str, bytes | None] | None = None
    notices: list[tuple[str | None, str | None]] = field(default_factory=list)
    # How many lines the native parser took, which it tells only if it comes to their end.
    native_line_count: int = field(default=0, compare=False)


def _copy(connection: Connection, sql: str, messages: list[bytes], failure: bytes | None) -> Copied:
    copied, link = Copied(), connection.pgconn

    def note(notice: errors.Diagnostic) -> None:
        if notice.severity_nonlocalized != "DEBUG":
            copied.notices.append((notice.message_primary, notice.context))
        elif lines := re.match(r"pgcolumnar parsed lines (\d+) to (\d+)", notice.message_primary or ""):
            copied.native_line_count += int(lines[2]) + 1 - int(lines[1])

    connection.execute("SET client_min_messages = debug1")
    connection.add_notice_handler(note)
    link.nonblocking = 0
    link.send_query(sql.encode(connection.info.encoding))
    while (result := link.get_result()) is not None:
        if result.status == pq.ExecStatus.COPY_IN:
            for message in messages:
                link.put_copy_data(message)
            link.put_copy_end(failure)
        elif result.status == pq.ExecStatus.FATAL_ERROR:
            copied.error = {name: result.error_field(pq.DiagnosticField[name]) for name in FIELDS}
        else:
            copied.tag = result.command_status
    connection.remove_notice_handler(note)
    if link.transaction_status != pq.TransactionStatus.INERROR:
        connection.execute("RESET client_min_messages")
    return copied


def compare_copy(
    twins: Twins,
    sql: str,
    data: bytes,
    route: Route = "stdin",
    message_size: int = 8192,
    failure: bytes | None = None,
) -> Copied:
    """Runs `sql`, in which {source} stands for where `data` comes from. Returns what pgcolumnar did.

    With a `failure`, the client ends by giving up with that message.
    """
    __tracebackhide__ = True
    path = twins.cluster.directory / "input"
    source = {"stdin": "STDIN", "file": f"'{path}'", "program": f"PROGRAM 'cat {path}'"}[route]
    messages = [data[start : start + message_size] for start in range(0, len(data), message_size)]
    if route != "stdin":
        path.write_bytes(data)
        path.chmod(0o644)
    sql = sql.replace("{source}", source)
    heap, ours = (_copy(side, sql, messages, failure) for side in (twins.heap, twins.columnar))
    assert heap == ours, f"{sql}\nheap: {str(heap)[:2000]}\nours: {str(ours)[:2000]}"
    return ours


def compare_rows(twins: Twins, table: str = "t") -> int:
    """Returns the number of rows."""
    __tracebackhide__ = True
    digest = f"SELECT count(*), sum(hashtextextended((tableoid::regclass, r)::text, 0)) FROM {table} r"
    heap, ours = (side.execute(digest).fetchall() for side in (twins.heap, twins.columnar))
    if heap != ours:
        twins.run(f"SELECT tableoid::regclass, * FROM {table}")
    assert heap == ours
    return int(ours[0][0])
