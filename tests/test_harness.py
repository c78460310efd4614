"""The twins must notice every kind of difference, or the other tests prove nothing."""

import pytest

ON_HEAP = "(current_database() = 'heap')"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT CASE WHEN {ON_HEAP} THEN 1.0 ELSE 1.00 END",
        f"SELECT CASE WHEN {ON_HEAP} THEN '' END",
        f"SELECT 1 FROM generate_series(0, {ON_HEAP}::int)",
        f"SELECT g FROM generate_series(0, 1) g ORDER BY g = {ON_HEAP}::int",
        f"SELECT 1 / {ON_HEAP}::int",
        f"COPY (SELECT {ON_HEAP}) TO STDOUT",
        f"SELECT 1 WHERE {ON_HEAP}; SELECT 1",
        "DO $$ BEGIN RAISE NOTICE '%', current_database(); END $$",
    ],
)
def test_a_difference_fails(twins, sql):
    with pytest.raises(AssertionError):
        twins.compare(sql)


def test_an_unexpected_outcome_on_both_sides_fails(twins):
    with pytest.raises(AssertionError):
        twins.run("SELECT 1 / 0")
    with pytest.raises(AssertionError):
        twins.fails("SELECT 1")


def test_a_wait_on_one_side_fails(twins):
    other = twins.connect()
    twins.columnar.execute("SELECT pg_advisory_lock(1)")
    with pytest.raises(AssertionError, match="only pgcolumnar waits"):
        other.start("SELECT pg_advisory_lock(1)")


def test_each_side_uses_its_access_method(twins):
    twins.run("CREATE TABLE t (a int)")
    method = "SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = 't'::regclass"
    assert twins.heap.execute(method).fetchall() == [("heap",)]
    assert twins.columnar.execute(method).fetchall() == [("pgcolumnar",)]
