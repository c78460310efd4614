"""The benchmark's answer check allows every order that ties leave open, and nothing else."""

import pytest

from bench.clickbench.answers import Reference

ROWS = "(VALUES ('a', 1), ('b', 2), ('c', 2), ('d', 2), ('e', 3), ('e', 3)) v (name, n)"


@pytest.mark.parametrize(
    ("clauses", "right", "wrong"),
    [
        ("", ["abcdee", "edcbae"], ["abcde", "abcdde"]),
        ("LIMIT 2", ["ab", "ee"], ["aa", "az", "a"]),
        ("ORDER BY n LIMIT 3", ["abc", "adb"], ["bac", "abb", "abe", "bcd"]),
        ("ORDER BY n DESC LIMIT 2 OFFSET 1", ["eb", "ed"], ["ee", "be", "ea"]),
        ("ORDER BY coalesce(n, 0), name DESC LIMIT 2", ["ad"], ["ab"]),
        ("ORDER BY 1 LIMIT 2 OFFSET 10", [""], ["e"]),
    ],
)
def test_ties(twins, clauses, right, wrong):
    reference = Reference.compute(twins.heap, f"SELECT name FROM {ROWS} {clauses}".strip())
    for names in right + wrong:
        assert (reference.objection([(name,) for name in names]) is None) == (names in right), names
