"""A table's file as an earlier build wrote it must stay readable, and writable, on every major.

The file holds transaction ids, which mean something only with the commit log of their cluster. So each step
of its history runs under a fixed id, and replaying it on heap gives both that log and the expected rows.

A missing file is written by running this once with PGCN_WRITE_GOLDEN=1.
"""

import gzip
import os
from pathlib import Path

import pytest

from harness.cluster import Cluster, value

HISTORY = Path(__file__).parent / "stored/v1.sql"
IMAGE = HISTORY.with_suffix(".pgcn.gz")
SETTINGS = {"fsync": "off", "autovacuum": "off", "max_prepared_transactions": 1}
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
