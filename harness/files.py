"""Compares what pgcolumnar reads from a Parquet file with what pyarrow reads."""

import datetime
import decimal
import json
import math
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from psycopg.sql import SQL, Identifier, quote
from psycopg.types.json import set_json_loads

from harness.cluster import Connection


@contextmanager
def server_folder() -> Iterator[Path]:
    """A throw-away folder that the server's user may write to."""
    with tempfile.TemporaryDirectory(prefix="pgcolumnar-files-") as name:
        Path(name).chmod(0o777)
        yield Path(name)


def column_definitions(connection: Connection, path: Path) -> str:
    columns = connection.execute("SELECT * FROM pgcolumnar.parquet_schema(%s)", [str(path)])
    definitions = (SQL("{} {}").format(Identifier(name), SQL(kind)) for name, kind, _ in columns)
    return SQL(", ").join(definitions).as_string(connection)


def create_foreign_table(connection: Connection, name: str, path: Path, columns: str = "") -> None:
    connection.execute("CREATE SERVER IF NOT EXISTS parquet FOREIGN DATA WRAPPER pgcolumnar_parquet")
    columns = columns or column_definitions(connection, path)
    connection.execute(
        f"CREATE FOREIGN TABLE {name} ({columns}) SERVER parquet OPTIONS (path {quote(str(path))})"
    )


def comparable(value: Any, kind: Any = None, in_json: bool = False) -> Any:
    """One form for pyarrow's values and psycopg's. `kind` is pyarrow's type, which tells maps from lists."""
    if value is None:
        return None
    if kind is not None and pa.types.is_map(kind):
        keys = (comparable(key, kind.key_type, True) for key, _ in value)
        items = (comparable(item, kind.item_type, True) for _, item in value)
        return {
            key if isinstance(key, str) else json.dumps(key): item
            for key, item in zip(keys, items, strict=True)
        }
    if isinstance(value, dict):
        return {
            key: comparable(item, kind.field(key).type if kind else None, True) for key, item in value.items()
        }
    if isinstance(value, list):
        inner = kind.value_type if kind is not None else None
        return [
            comparable(item, inner, in_json or bool(inner and pa.types.is_nested(inner))) for item in value
        ]
    if isinstance(value, float | decimal.Decimal) and not math.isfinite(value):
        return json.dumps(float(value))
    if isinstance(value, float) and in_json:
        return decimal.Decimal(repr(value))
    if isinstance(value, bytes) and in_json:
        return "\\x" + value.hex()
    if isinstance(value, datetime.date | datetime.time) and in_json:
        return value.isoformat()
    return str(value) if isinstance(value, uuid.UUID) else value


def rows_of(table: Any) -> list[list[Any]]:
    columns = [[comparable(value, column.type) for value in column.to_pylist()] for column in table.columns]
    return [list(row) for row in zip(*columns, strict=True)]


def fetch(connection: Connection, sql: str) -> list[list[Any]]:
    cursor = connection.cursor(binary=True)
    set_json_loads(lambda text: json.loads(text, parse_float=decimal.Decimal), cursor)
    return [[comparable(value) for value in row] for row in cursor.execute(sql)]


def check_against_pyarrow(connection: Connection, path: Path) -> None:
    """Each way of reading the file must give pyarrow's rows, in their order."""
    expected, columns = rows_of(pq.read_table(path)), column_definitions(connection, path)
    with connection.transaction(force_rollback=True):
        create_foreign_table(connection, "in_place", path)
        connection.execute(f"CREATE TABLE imported ({columns}) USING pgcolumnar")
        connection.execute("SELECT pgcolumnar.import_parquet('imported', %s)", [str(path)])
        for source in "in_place", "imported", f"pgcolumnar.read_parquet({quote(str(path))}) AS t({columns})":
            found = fetch(connection, f"SELECT * FROM {source}")
            assert len(found) == len(expected), f"{source} has {len(found)} rows, not {len(expected)}"
            for ours, theirs in zip(found, expected, strict=True):
                assert ours == theirs, f"{source} has {ours} where pyarrow has {theirs}"
