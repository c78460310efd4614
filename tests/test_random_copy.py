"""Random COPY statements against heap. SEED picks the first case, and COPY_CASES how many there are."""

import os
from random import Random

import pytest
import random_copy
from majors import MAJOR

from harness.copies import compare_copy, compare_rows

FIRST_SEED = int(os.environ.get("SEED", "0"))
CASE_COUNT = int(os.environ.get("COPY_CASES", "150"))


def check_order(twins, case):
    """Heap fills gaps in its pages, so the oracle is our own table under PostgreSQL's parser."""
    db, keys = twins.columnar, "SELECT k FROM t ORDER BY ctid"
    native_order = db.execute(keys).fetchall()
    db.execute("TRUNCATE t; SET pgcolumnar.enable_native_copy = off")
    with db.cursor().copy(case.copy.replace("{source}", "STDIN")) as copy:
        copy.write(case.data)
    db.execute("RESET pgcolumnar.enable_native_copy")
    assert native_order == db.execute(keys).fetchall()


def test_random_copies(twins):
    twins.run(random_copy.DOMAIN, random_copy.TRIGGER)
    native_count = failed_count = 0
    for seed in range(FIRST_SEED, FIRST_SEED + CASE_COUNT):
        case, random = random_copy.make_case(seed, MAJOR), Random(seed)
        route = random.choice(["stdin", "stdin", "file", "file", "program"])
        try:
            twins.run(";".join(["DROP TABLE IF EXISTS t", *case.statements]))
            copied = compare_copy(twins, case.copy, case.data, route, random.choice([61, 8192, 1 << 20]))
            compare_rows(twins)
            if "PARTITION" not in case.statements[0] and copied.error is None:
                check_order(twins, case)
        except AssertionError as difference:
            pytest.fail(f"SEED={seed}\n{case.statements}\n{case.copy}\n{difference}", pytrace=False)
        native_count += copied.native_line_count > 0
        failed_count += copied.error is not None
    print(f"{CASE_COUNT} cases: {native_count} parsed natively, {failed_count} failed alike")
    assert CASE_COUNT < 100 or min(native_count, failed_count) > CASE_COUNT / 5
