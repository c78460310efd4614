"""Quotients and other `numeric` values of two words: every digit and display scale is heap's."""

import pytest
from native import run_native, small_stripes

SPREAD = "(hashint8(i * {}) / 10 ^ (abs(hashint8(i + {})) % {}))"
EXPRESSIONS = """
    a / b; b / a; a / 7; a / 1000.0; n / 1024.0; 1 / b; a / b * 100; n * (a / b); a / b + 1.5; 3 - a / b;
    a / b - a; a / b + b / a; a / b / 3; round(a / b); round(a / b, 2); round(a / b, 9); round(a / 8, 2);
    trunc(a / b, 1); floor(a / 5); ceil(a / b); (a / b)::numeric(30, 4); (a / 4)::bigint; (a / b)::float8;
    (a / b)::text; a / b > 2.5; 0.25 >= a / 8; a / 4 = b; a / 4 IN (0.25, 2); -(a / b); abs(a / b);
    sqrt(abs(a)); power(a, 2); CASE WHEN n > 0 THEN a / b ELSE 0 END; greatest(a / b, b);
    (a::float8 / 7)::numeric; (a::real / 7)::numeric; (a::float8 / 1e7)::numeric;
    interval '1 mon 3 days 1 s' / b::float8; n % 999 * interval '1 day 7 ms' * 0.37
"""


@pytest.mark.parametrize(
    ("declared", "a", "b"),
    [
        ("numeric(12, 2)", "i % 2001 / 4.0 - 250", "i % 17 - 8.5"),
        ("numeric(18, 3)", SPREAD.format(1, 1, 4), SPREAD.format(3, 2, 3)),
        ("numeric(18, 0)", SPREAD.format(1, 1, 3) + " * 40000", SPREAD.format(3, 2, 6)),
        ("numeric", f"round({SPREAD.format(1, 1, 9)}::numeric, i % 5)", "round(i % 89 / 7.0 + 0.6, i % 4)"),
        (
            "numeric",
            "10 ^ (i / 900 * 4)::numeric(9, 0) - i % 3 + 1",
            "(ARRAY[9999, 10000, 10001, 1, 3])[i % 5 + 1]",
        ),
    ],
)
def test_quotients(twins, declared, a, b):
    small_stripes(twins)
    twins.run(
        f"""CREATE TABLE t AS
            SELECT i, i * 37 - 9000 AS n, NULLIF(({a})::{declared}, 0) AS a, NULLIF(({b})::{declared}, 0) AS b
            FROM generate_series(1, 2500) i""",
        "ANALYZE t",
    )
    for expression in EXPRESSIONS.split(";"):
        run_native(twins, "aggregate", f"SELECT i, {expression}, count(*) FROM t GROUP BY 1, 2")
    for groups in 1, 5, 300:
        sums = (
            "sum(a / b), avg(n / 1000.0), sum(a / b * n), count(a / b), stddev(b / 3), var_pop(b), stddev(a)"
        )
        run_native(twins, "aggregate", f"SELECT i % {groups}, {sums}, max(b / a) FROM t GROUP BY 1")
    run_native(twins, "top_n", "SELECT i, a / b FROM t ORDER BY 2 DESC, 1 LIMIT 20 OFFSET 1200")
