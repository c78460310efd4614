"""Values of char(n) are filtered and grouped by their padded bytes only where that agrees with heap."""

import pytest
from native import small_stripes

WORDS = "(ARRAY['a', 'a b', '', 'é', 'ab', 'abcd', NULL, E'a\\t'])[i / 40 % 8 + 1]"


@pytest.fixture(scope="module")
def tables(module_twins):
    small_stripes(module_twins)
    module_twins.run(
        f"""CREATE TABLE words AS SELECT i, {WORDS}::char(4) AS four, {WORDS}::char(9) AS nine,
            ({WORDS} || repeat(' ', i % 3))::bpchar AS free FROM generate_series(1, 6000) i""",
        "ANALYZE words",
    )
    return module_twins


@pytest.mark.parametrize("column", ["four", "nine", "free"])
def test_conditions(tables, column):
    values = ["'a'", "'a          '", "''", "'é'", "'abcde'", "'abcd '", "'a'::char(9)", "NULL"]
    tests = [f"{operator} {value}" for operator in ("=", "<>", "<") for value in values]
    tests += ["IN ('a', 'ab  ')", "NOT IN ('a', 'é')", "IN ('a b', 'abcd      ')", "LIKE 'a %'", "LIKE 'a'"]
    for test in tests:
        tables.run(f"SELECT count(*), sum(i) FROM words WHERE {column} {test}")


def test_lengths_mix_in_groups_and_joins(tables):
    both = "(SELECT i, four AS word FROM words UNION ALL SELECT i, nine FROM words)"
    tables.run(
        "SELECT four, nine, count(*) FROM words GROUP BY 1, 2",
        f"SELECT count(*), min(i) FROM {both} b GROUP BY word",
        "SELECT count(*), min(i) FROM words GROUP BY CASE WHEN i % 2 = 0 THEN four ELSE nine END",
        "SELECT count(*), min(i) FROM words GROUP BY coalesce(four, 'a')",
        f"SELECT count(*), min(i) FROM {both} b JOIN words USING (i) GROUP BY word",
        "SELECT count(*) FROM words a JOIN words b ON a.four = b.nine WHERE b.i % 100 = 1",
        "SELECT count(*) FROM words a JOIN words b ON a.four = b.free WHERE b.i % 100 = 1",
    )
