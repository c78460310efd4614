"""Damaged Parquet and Arrow files give errors, quickly and within bounded memory."""

import random
import struct

import psycopg
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from sample_files import every_type, load, read, write_arrow

from harness.files import column_definitions, create_foreign_table


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_damage_is_an_error_and_never_a_crash(db, folder, name):
    table, path, generator = (
        every_type(40).select([0, 5, 10, 21, 26, 30, 32]),
        folder / name,
        random.Random(2),
    )
    pq.write_table(table, folder / "a.parquet", compression="none", use_dictionary=["c21"])
    db.execute(f"CREATE TABLE t ({column_definitions(db, folder)}) USING heap")
    create_foreign_table(db, "f", folder / "a.parquet")
    if "arrow" in name:
        write_arrow(
            path, table, pa.ipc.new_stream if name.endswith("s") else pa.ipc.new_file, compression="lz4"
        )
    whole, error_count = path.read_bytes(), 0
    for _ in range(150):
        at = generator.randrange(len(whole))
        patch = generator.choice(
            [b"\xff\xff\xff\xff\x07", b"\xff\xff\xff\x7f", b"\0", generator.randbytes(1)]
        )
        path.write_bytes(whole[:at] + patch + whole[at + len(patch) :])
        try:
            if name == "a.parquet":
                db.execute("SELECT c0, c10, c21 FROM f WHERE c5 >= 0 AND c21 > '' ORDER BY c10 LIMIT 5")
            load(db, "t", path)
        except psycopg.Error as error:
            assert error.sqlstate and error.sqlstate[:2] in ("22", "42", "54", "0A"), f"{at} {patch}: {error}"
            error_count += 1
    assert error_count > 20
    for cut in b"", whole[:5], whole[: len(whole) // 2], whole[:-9]:
        path.write_bytes(cut)
        with pytest.raises(errors.BadCopyFileFormat, match=name):
            load(db, "t", path)


def test_a_footer_that_claims_too_much(db, folder):
    depth = 100_000
    group, leaf = b"\x35\x00\x18\x01g\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01v\x00"
    deep = b"\x15\x02\x19\xfc\xa1\x8d\x06" + group * depth + leaf + b"\x16\x00\x19\x0c\x00"
    long = b"\x15\x02\x19\xfc\xff\xff\xff\xff\x07" + leaf
    for footer, error in (deep, errors.ProgramLimitExceeded), (long, errors.BadCopyFileFormat):
        (folder / "a.parquet").write_bytes(b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1")
        with pytest.raises(error):
            column_definitions(db, folder)


def test_pages_that_together_claim_too_much(db, folder):
    row_count, names = b"\x80\x80\x80\x40", "abcdefg"  # 2**26, in Thrift as all that follows.
    page = b"\x15\x00\x15\x00\x15\x00\x2c\x15" + row_count + b"\x15\x00\x15\x06\x15\x06\x00\x00"
    leaves = b"".join(b"\x15\x02\x25\x00\x18\x01" + name.encode() + b"\x00" for name in names)
    chunk = b"\x26\x08\x1c\x15\x02\x19\x15\x00\x19\x18\x01a\x15\x00\x16" + row_count
    chunk += b"\x16\x28\x16\x28\x26\x08\x00\x00"
    footer = b"\x15\x02\x19\x8c\x48\x01r\x15\x0e\x00" + leaves + b"\x16" + row_count
    footer += b"\x19\x1c\x19\x7c" + 7 * chunk + b"\x16\x00\x16" + row_count + b"\x00\x00"
    (folder / "a.parquet").write_bytes(b"PAR1" + page + footer + struct.pack("<I", len(footer)) + b"PAR1")
    with pytest.raises(errors.ProgramLimitExceeded, match="the sum of the columns' pages"):
        read(db, folder, ", ".join(f"{name} int" for name in names))


def test_an_arrow_schema_that_unfolds(db, folder):
    """Every field is made to point at the one long name."""
    names = ["x" * 100_000, *["short"] * 100]
    data = bytearray(pa.schema([(name, pa.int8()) for name in names]).serialize())
    long_name = data.index(names[0].encode()) - 4
    for at in range(8, long_name, 4):
        if data.startswith(b"\5\0\0\0short", at + struct.unpack_from("<I", data, at)[0]):
            struct.pack_into("<I", data, at, long_name - at)
    (path := folder / "a.arrows").write_bytes(data)
    assert pa.ipc.open_stream(path).schema.names == names[:1] * 101
    db.execute("CREATE TABLE t (short int)")
    with pytest.raises(errors.BadCopyFileFormat):
        load(db, "t", path)
