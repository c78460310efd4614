"""Writing files of every Arrow type, and reading them through the server."""

import datetime as dt
import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from harness.cluster import value

MOMENT = dt.datetime(2021, 3, 4, 5, 6, 7)
POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])
# Each Arrow type, the SQL type that it maps to, and values.
TYPES = [
    (pa.bool_(), "boolean", [True, False]),
    (pa.int8(), "smallint", [-128, 127]),
    (pa.uint16(), "integer", [0, 65535]),
    (pa.int32(), "integer", [-(2**31), 2**31 - 1, 7]),
    (pa.uint32(), "bigint", [1, 2**32 - 1]),
    (pa.int64(), "bigint", [-(2**63), 2**63 - 1, 0]),
    (pa.uint64(), "numeric(20,0)", [1, 2**64 - 1]),
    (pa.float16(), "real", [1.5, -0.25]),
    (pa.float32(), "real", [0.1, float("inf"), float("nan")]),
    (pa.float64(), "double precision", [0.1, -1e300, float("nan")]),
    (pa.decimal128(7, 2), "numeric(7,2)", [Decimal("-99999.99"), Decimal("0.01")]),
    (pa.decimal128(38, 9), "numeric(38,9)", [Decimal("-" + "9" * 29 + ".123456789"), Decimal(1)]),
    (pa.decimal256(70, 5), "numeric(70,5)", [Decimal("7" * 60 + ".5"), Decimal("-0.00001")]),
    (pa.date32(), "date", [dt.date(1, 1, 1), dt.date(2024, 2, 29)]),
    (pa.time32("ms"), "time without time zone", [dt.time(23, 59, 59, 999000)]),
    (pa.time64("ns"), "time without time zone", [dt.time(1, 2, 3, 4)]),
    *(
        (pa.timestamp(unit), "timestamp without time zone", [MOMENT, dt.datetime(1900, 1, 1)])
        for unit in ("s", "ms", "ns")
    ),
    (pa.timestamp("us", "UTC"), "timestamp with time zone", [MOMENT.replace(microsecond=1)]),
    (pa.duration("ms"), "interval", [dt.timedelta(hours=-5, milliseconds=3)]),
    (pa.string(), "text", ["", "žluťoučký", 'a"b\\c', "x" * 300]),
    (pa.binary(), "bytea", [b"", b"\0\xff"]),
    (pa.binary(3), "bytea", [b"abc", b"abd"]),
    (pa.uuid(), "uuid", [uuid.UUID(int=2**127 + 5).bytes]),
    (pa.null(), "text", [None]),
    (pa.list_(pa.int64()), "bigint[]", [[], [None], [1, None, 3]]),
    (pa.list_(pa.string()), "text[]", [["NULL", None, "", 'a,"{\\ ']]),
    (pa.list_(pa.timestamp("ms")), "timestamp without time zone[]", [[MOMENT]]),
    (pa.list_(pa.list_(pa.float64())), "jsonb", [[[], None, [1.5, None, float("nan")]], []]),
    (POINT, "jsonb", [{"x": None, "tags": None}, {"x": 1, "tags": ["\n\t", None]}]),
    (pa.list_(POINT), "jsonb", [[None, {"x": 2, "tags": []}]]),
    (
        pa.map_(pa.int32(), pa.map_(pa.string(), pa.date32())),
        "jsonb",
        [[], [(1, None), (2, [("a", MOMENT.date())])]],
    ),
]
WRITINGS = [
    {"compression": "snappy", "data_page_size": 200, "write_batch_size": 70, "dictionary_pagesize_limit": 16},
    {"compression": "zstd", "data_page_version": "2.0", "use_dictionary": False, "row_group_size": 1100},
    {"compression": "gzip", "write_page_checksum": True, "store_decimal_as_integer": True},
    {"compression": "brotli", "data_page_version": "2.0", "write_statistics": False},
    {"compression": "lz4", "use_compliant_nested_type": False},
    {"compression": "none"},
]


def every_type(row_count):
    choose = random.Random(1).choice
    columns = [
        pa.array([choose([*values, None]) for _ in range(row_count)], kind) for kind, _, values in TYPES
    ]
    return pa.table(columns, names=[f"c{number}" for number in range(len(TYPES))])


def write(folder, name="a.parquet", /, **columns):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name)
    return folder / name


def write_arrow(path, table, new=pa.ipc.new_file, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=300)


def read(db, path, columns):
    return db.execute(f"SELECT * FROM pgcolumnar.read_parquet('{path}') AS t({columns})").fetchall()


def load(db, table, path):
    function = "import_arrow" if "arrow" in path.name else "import_parquet"
    return value(db, f"SELECT pgcolumnar.{function}(%s, %s)", table, str(path))
