"""A table's file as an earlier build wrote it must stay readable, and writable, on every major.

The file holds transaction ids, which mean something only with the commit log of their cluster. So each step
of its history runs under a fixed id, and replaying it on heap gives both that log and the expected rows.

A missing file is written by running this once with PGCN_WRITE_GOLDEN=1.
"""

import gzip
import os
import struct
from pathlib import Path

import pytest

from harness.cluster import Cluster, value

HISTORY = Path(__file__).parent / "stored/v1.sql"
IMAGE = HISTORY.with_suffix(".pgcn.gz")
SETTINGS = {"fsync": "off", "autovacuum": "off", "max_prepared_transactions": 2}
FIRST_XID, XIDS_PER_STEP = 2000, 10
CHANGES = [
    "SELECT FROM {} FOR UPDATE NOWAIT",
    "UPDATE {} SET later = id WHERE id % 11 = 0",
    "VACUUM FREEZE {}",
]
ENCODINGS = """constant sequence bit-packed patched sparse run-length dictionary common-divisor delta
    delta-of-delta xor alp alp-rd decimal string-dictionary front-coding fsst fsst12 lz4 zstd pglz"""


def replay(db, method):
    """Run the history on the table `replayed`, and only its DDL on the columnar table `stored`."""
    for number, step in enumerate(HISTORY.read_text().split("\n\n")[1:]):
        last_unused = FIRST_XID + XIDS_PER_STEP * number - 1
        db.execute(f"DO $$ BEGIN WHILE txid_current() < {last_unused} LOOP COMMIT; END LOOP; END $$")
        db.execute(step.format(table="replayed", method=method))
        if step.startswith(("CREATE TABLE", "ALTER TABLE")):
            db.execute(step.format(table="stored", method="pgcolumnar"))


def file_of(server, db, table):
    return server.data / value(db, "SELECT pg_relation_filepath(%s)", table)


def compare(db):
    """Through PostgreSQL's scan and through the engine's, which decode separately."""
    rows = "SELECT s::text FROM (SELECT * FROM {} OFFSET 0) s ORDER BY id".format
    expected = db.execute(rows("replayed")).fetchall()
    for is_native in "off", "on":
        db.execute(f"SET pgcolumnar.enable_custom_scan = {is_native}")
        assert ("ColumnarScan" in str(db.execute(f"EXPLAIN {rows('stored')}").fetchall())) == (
            is_native == "on"
        )
        assert db.execute(rows("stored")).fetchall() == expected
    db.execute("SELECT pgcolumnar.verify('stored')")


@pytest.fixture(scope="module")
def image(installation):
    if not IMAGE.exists() and "PGCN_WRITE_GOLDEN" in os.environ:
        with Cluster.temporary(installation, SETTINGS) as server, server.connect() as db:
            replay(db, "pgcolumnar")
            db.execute("CHECKPOINT")
            IMAGE.write_bytes(gzip.compress(file_of(server, db, "replayed").read_bytes(), mtime=0))
    return gzip.decompress(IMAGE.read_bytes())


def entries(pages, block):
    """The value of each entry under a tree's node, read as docs/format.md says."""
    body = pages[block][32:]
    level, count = struct.unpack_from("<HH", body)
    for slot in body[20:][:count]:
        child, entry = struct.unpack_from("<8xI20s", body, 20 + 246 + 32 * slot)
        yield from entries(pages, child) if level else [entry]


def test_the_file_holds_every_structure(image):
    pages = [image[start : start + 8192] for start in range(0, len(image), 8192)]
    directory, states, free = (list(entries(pages, root)) for root in (1, 2, 3))
    assert {entry[0] for entry in directory} == {1, 2, 3}
    assert {state[12] >> 2 for state in states} == {0, 1, 2, 3, 4}
    assert {state[13] >> 2 for state in states} == {0, 1, 2, 3}
    assert len(states) > 246, "a tree of two levels"
    assert any(entry != bytes(20) for entry in free), "blocks that a scan may still hold"

    stripes = [pages[struct.unpack_from("<4xI", entry)[0]][32:] for entry in directory if entry[0] == 3]
    assert {stripe[0] for stripe in stripes} == {0, 1}, "frozen or not"
    offsets = {"a row mask": 1, "a second extent": 65, "row numbers": 189, "xmins": 213, "cmins": 237}
    for part, offset in offsets.items():
        assert any(stripe[offset:][:4] != bytes(4) for stripe in stripes), part
    assert any(struct.unpack_from("<I", stripe, 33) == (1,) for stripe in stripes), (
        "a row too large for the tail"
    )


def test_the_stored_table_equals_its_history(installation, image):
    with Cluster.temporary(installation, SETTINGS) as server:
        with server.connect() as db:
            replay(db, "heap")
            file = file_of(server, db, "stored")
        server.stop()
        file.write_bytes(image)
        server.start()

        with server.connect() as db:
            found = db.execute("SELECT unnest(encodings) FROM pgcolumnar.column_sizes('stored')")
            assert set(ENCODINGS.split()) - {name for (name,) in found} == set()
            parts = "SELECT kind FROM pgcolumnar.stats('stored') WHERE deleted_row_count > 0"
            assert set(db.execute(parts)) == {("stripe",), ("tail",)}
            compare(db)
            for change in CHANGES:
                for table in "replayed", "stored":
                    db.execute(change.format(table))
                compare(db)
        assert not server.new_trouble()
