"""Decides whether rows are a right answer to a query, where ties and LIMIT allow more than one.

Heap runs the query with its sort keys added, without OFFSET, and WITH TIES. That cuts the positions of the
result into runs of equal keys, and gives every row that may stand in each run. An answer is right if it has
the right length and draws each run's rows, exactly as text, from that run's candidates, none twice.
"""

import hashlib
import itertools
import pickle
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Connection
from harness.twins import Row, text_rows


def _fingerprint(row: Row) -> int:
    return int.from_bytes(hashlib.blake2b(repr(row).encode(), digest_size=8).digest())


def _outermost(sql: str) -> str:
    """The query with its strings and parentheses blanked out, at the same length."""
    while (blanked := re.sub(r"'[^']*'|\([^()']*\)", lambda m: "_" * len(m[0]), sql)) != sql:
        sql = blanked
    return sql.lower()


def _fetch(connection: Connection, sql: str) -> tuple[list[str], Iterator[Row]]:
    cursor = connection.execute(sql)
    assert cursor.description is not None and cursor.pgresult is not None
    return [column.name for column in cursor.description], text_rows(cursor.pgresult)


@dataclass
class Reference:
    # For each run: how many positions of the result it covers, and its candidates' sorted fingerprints.
    runs: list[tuple[int, Sequence[int]]]

    @staticmethod
    def compute(heap: Connection, query: str) -> "Reference":
        clauses = re.search(r"(?: order by (.*?))?(?: limit (\d+))?(?: offset (\d+))?$", _outermost(query))
        assert clauses
        first = int(clauses[3] or 0)
        end = first + int(clauses[2]) if clauses[2] else None
        body = query[: clauses.start()]
        names, _ = _fetch(heap, f"{body} LIMIT 0")

        key_columns, added = [], list[str]()
        for item in re.finditer(r"[^,]+", clauses[1] or ""):
            key = query[clauses.start(1) :][item.start() : item.end()].strip()
            key = re.sub(r"(?i)( asc| desc)?( nulls \w+)?$", "", key)
            if key.isdigit():
                key_columns.append(int(key) - 1)
            elif key.lower() in names:
                key_columns.append(names.index(key.lower()))
            else:
                key_columns.append(len(names) + len(added))
                added.append(f", {key}")
        if key_columns:
            at = _outermost(body).index(" from ")
            body = body[:at] + "".join(added) + query[at : clauses.end(1)]
            body += f" FETCH FIRST {end} ROWS WITH TIES" if end else ""

        runs: list[tuple[int, Sequence[int]]] = []
        start = 0
        for _, tied in itertools.groupby(_fetch(heap, body)[1], lambda row: [row[i] for i in key_columns]):
            candidates = array("Q", sorted(_fingerprint(row[: len(names)]) for row in tied))
            stop = start + len(candidates)
            if (covered := min(stop, stop if end is None else end) - max(start, first)) > 0:
                runs.append((covered, candidates))
            start = stop
        return Reference(runs)

    @staticmethod
    def load(path: Path) -> "Reference":
        return Reference(pickle.loads(path.read_bytes()))

    def save(self, path: Path) -> None:
        (partial := path.with_suffix(".partial")).write_bytes(pickle.dumps(self.runs))
        partial.rename(path)

    def objection(self, rows: Sequence[Row]) -> str | None:
        """Why the rows are wrong, if they are."""
        if len(rows) != (expected := sum(covered for covered, _ in self.runs)):
            return f"{len(rows)} rows instead of {expected}"
        remaining = enumerate(rows, 1)
        for covered, candidates in self.runs:
            used = Counter[int]()
            for position, row in itertools.islice(remaining, covered):
                mark = _fingerprint(row)
                used[mark] += 1
                if used[mark] > bisect_right(candidates, mark) - bisect_left(candidates, mark):
                    return f"heap cannot have row {position}: {str(row)[:300]}"
        return None
