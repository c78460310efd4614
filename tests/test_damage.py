"""Damaged files give errors, and the server stays up. Checksums, which would catch it first, are off."""

import random

import psycopg
import pytest

from harness.cluster import Cluster, value
from harness.tables import SMALL_STRIPES

PAGE_SIZE, PAGE_HEADER_SIZE, VERSION_OFFSET, FIRST_VALUE_OFFSET = 8192, 24, 44, 310
STATEMENTS = [
    "SELECT pgcolumnar.verify('victim')",
    "SELECT k, count(*), sum(id), max(v) FROM victim WHERE v LIKE '%1%' GROUP BY k",
    "SELECT count(*) FROM (SELECT * FROM victim WHERE id > 0 FOR SHARE) s",
    "UPDATE victim SET k = 0 WHERE id % 50 = 0",
    "INSERT INTO victim SELECT -g FROM generate_series(1, 600) g",
    "VACUUM victim",
]


@pytest.fixture(scope="module")
def server(installation):
    settings = SMALL_STRIPES | {"fsync": "off", "autovacuum": "off", "statement_timeout": "20s"}
    with Cluster.scratch(installation) as server:
        server.initialize()
        server.run("pg_checksums", "--disable", "--no-sync")
        server.launch(settings)
        server.execute(
            "CREATE TABLE original (id int, k int, v text) USING pgcolumnar",
            "INSERT INTO original SELECT g, g % 10, 'v' || hashint4(g) FROM generate_series(1, 5000) g",
            "DELETE FROM original WHERE id % 50 = 1",
            "VACUUM original",
            "UPDATE original SET k = -1 WHERE id % 40 = 2",
            "INSERT INTO original VALUES (0, 0, repeat('large', 4000))",
            "CHECKPOINT",
        )
        yield server
        assert not server.new_trouble()


def path_of(server, db, table):
    return server.data / value(db, "SELECT pg_relation_filepath(%s)", table)


@pytest.fixture
def image(server):
    with server.connect() as db:
        return path_of(server, db, "original").read_bytes()


def errors_with(server, image, offset, replacement):
    """Run the statements on a new table, whose file is the image with some bytes replaced."""
    server.execute("DROP TABLE IF EXISTS victim; CREATE TABLE victim (LIKE original) USING pgcolumnar")
    errors = []
    with server.connect() as db:
        path_of(server, db, "victim").write_bytes(
            image[:offset] + replacement + image[offset + len(replacement) :]
        )
        db.execute("SET pgcolumnar.scan_setup_cost = 0")
        for sql in STATEMENTS:
            try:
                db.execute(sql)
                errors.append(None)
            except psycopg.Error as error:
                assert error.sqlstate not in (None, "57014"), (
                    f"{replacement.hex()} at {offset}: {sql}: {error}"
                )
                errors.append(error.diag.message_primary)
    return errors


def test_an_intact_copy_works(server, image):
    assert not any(errors_with(server, image, 0, b""))


def test_a_newer_format_is_refused_by_name(server, image):
    for error in errors_with(server, image, VERSION_OFFSET, b"\x63"):
        assert 'block 0 of table "victim" has format version 99' in error


def test_an_unknown_kind_of_container_is_refused_by_name(server, image):
    error = errors_with(server, image, PAGE_SIZE + FIRST_VALUE_OFFSET, b"\x63")[0]
    assert error == 'block 1 of table "victim" is damaged: an entry is of the unknown kind 99'


def test_verify_names_an_overwritten_block(server, image):
    block_count, named = len(image) // PAGE_SIZE, 0
    for block in range(block_count):
        garbage = random.Random(block).randbytes(PAGE_SIZE - PAGE_HEADER_SIZE)
        found, *others = errors_with(server, image, block * PAGE_SIZE + PAGE_HEADER_SIZE, garbage)
        # A free block may hold anything.
        assert f'block {block} of table "victim" is damaged' in found if found else not any(others[:2])
        named += bool(found)
    assert named > block_count // 2


def test_changed_bytes_never_crash_or_hang(server, image):
    dice, noticed = random.Random(1), 0
    for _ in range(150):
        # Headers and counts are near the start of a page.
        within = PAGE_HEADER_SIZE + dice.randrange(dice.choice([40, 200, PAGE_SIZE - 40]))
        offset = dice.randrange(len(image) // PAGE_SIZE) * PAGE_SIZE + within
        noticed += any(
            errors_with(server, image, offset, dice.choice([b"\xff" * 4, b"\0\0", dice.randbytes(1)]))
        )
    assert noticed > 15


def test_a_native_scan_names_the_table_of_a_damaged_column(server, image):
    stripe_kind = b"\x06\x00"
    blocks = [
        start for start in range(0, len(image), PAGE_SIZE) if image[start + 26 : start + 28] == stripe_kind
    ]
    scans = [errors_with(server, image, start + 400, b"\xff" * 2000)[1] for start in blocks]
    assert any(scans)
    assert all('of table "victim" is damaged' in error for error in scans if error)
