"""The arithmetic of native aggregates at its edges: rounding, scales, special values and overflow."""

import pytest
from majors import before, since
from native import run_native, steps

EXACT = "sum(x), avg(x), min(x), max(x), var_pop(x), var_samp(x), stddev_pop(x), stddev_samp(x)"
PERCENTILES = ", ".join(
    f"percentile_{kind}({fraction}) WITHIN GROUP (ORDER BY x {order})"
    for kind in ("cont", "disc")
    for fraction in (0, 0.3, 1)
    for order in ("ASC", "DESC")
)
BITS = ", ".join(["bit_and(x)", "bit_or(x)", *since(14, "bit_xor(x)")])
REGRESSIONS = ", ".join(
    f"{name}({arguments})"
    for name in ("corr", "covar_pop", "covar_samp", "regr_count", "regr_avgx", "regr_avgy", "regr_sxx")
    + ("regr_syy", "regr_sxy", "regr_slope", "regr_intercept", "regr_r2")
    for arguments in ("x, x * 0.3", "x, NULLIF(place, 3)", "place % 2, x")
)
# A group gets the values whose positions are set in its number, so every subset is some group.
CASES = [
    ("int8", "9223372036854775807, 9223372036854775806, -9223372036854775808, 1, 0, 9999, 10000", EXACT),
    ("int4", "2147483647, -2147483648, 1, 2, 0, 9999, 10000, 3", EXACT),
    ("numeric", "1.5, 2.25, -3, 0.00001, 0.000, 99990000, 1e-30, 12345678901234567890.123456789", EXACT),
    ("numeric", "1e37, 9e37, 8.5e37, -1e-20, 1e300, -1e300, 7e-1100, 0.1", EXACT),
    ("numeric", ", ".join(["NaN", *since(14, "Infinity", "-Infinity"), "1.50", "1e50"]), EXACT),
    ("numeric(18, 0)", "999999999999999999, 999999999999999998, -999999999999999999, 1, NaN", EXACT),
    ("numeric", "1.0, 1.00, 1, 0.5, 0.50", "min(x), max(x), sum(x)"),
    ("float8", "0, -0, NaN, Infinity, -Infinity, 0.1, -2.5e100, 3e-300", EXACT),
    ("float4", "0, -0, NaN, Infinity, -Infinity, 0.1, 16777216, 1", EXACT),
    (
        "interval",
        "1 month, -7 days, 1 year 1 day 1 us, 29 days 23:59:59.999999, -5 mons, 0",
        "sum(x), avg(x)",
    ),
    ("int2", "-32768, 32767, -1, 0, 5, 6, 12", BITS),
    ("int8", "-9223372036854775808, 9223372036854775807, -1, 0, 5, 6, 4294967296", BITS),
    *before(19, ("float8", "0, 0.1, NaN, Infinity, -Infinity, 7, -2.5e50, 3e-200", REGRESSIONS)),
    (
        "text",
        "b, a, b, c, a, c, c, b",
        "mode() WITHIN GROUP (ORDER BY x), mode() WITHIN GROUP (ORDER BY x DESC)",
    ),
    ("numeric", "1.0, 1.00, 1, 0.5, NaN, 0.50", "count(DISTINCT (x, place % 2)), count(DISTINCT ROW(x))"),
    ("interval", "1 month, 30 days, 720 hours, 1 day", "min(x), max(x)"),
]


def load(twins, kind, values):
    literal = "{" + ",".join(f'"{value}"' for value in values.split(", ")) + "}"
    twins.run(
        "SET pgcolumnar.scan_setup_cost = 0",
        f"""CREATE TABLE numbers AS
            SELECT subset, place, CASE WHEN subset >> (place::int - 1) & 1 = 1 THEN x END::{kind} AS x
            FROM generate_series(0, 255) subset, unnest('{literal}'::{kind}[]) WITH ORDINALITY AS v(x, place)
            ORDER BY place, subset""",
        "ANALYZE numbers",
    )
    twins.heap.execute("SET enable_sort = off")


@pytest.mark.parametrize(("kind", "values", "aggregates"), CASES)
def test_every_subset_of_awkward_values(twins, kind, values, aggregates):
    load(twins, kind, values)
    if kind.startswith("float"):
        # Which of 0 and -0 a sort puts first is open.
        run_native(
            twins, "aggregate", f"SELECT subset, {PERCENTILES} FROM numbers WHERE subset % 4 < 3 GROUP BY 1"
        )
    run_native(twins, "aggregate", f"SELECT subset, {aggregates} FROM numbers GROUP BY 1")
    run_native(twins, "aggregate", f"SELECT {aggregates} FROM numbers WHERE subset = 255 - 28")


@pytest.mark.parametrize(
    ("kind", "values", "aggregate", "state"),
    [
        ("float8", "1e308, 1.5e308", "sum(x)", "22003"),
        ("float4", "3e38, 2e38", "sum(x)", "22003"),
        ("float8", "1e200, -1e200", "avg(x)", "22003"),
        ("float8", "1e200, -1e200", "stddev(x)", "22003"),
        *before(19, ("float8", "1e200, -1e200", "corr(x, place)", "22003")),
        ("numeric", "9e131071, 8e131071", "sum(x)", "22003"),
        ("int4", "2147483647, 1", "sum(x + 1)", "22003"),
        ("interval", "178000000 years, 177000000 years", "sum(x)", "22008"),
    ],
)
def test_overflow_is_an_error(twins, kind, values, aggregate, state):
    load(twins, kind, values)
    for sql in (f"SELECT {aggregate} FROM numbers", f"SELECT {aggregate} FROM numbers GROUP BY subset"):
        assert steps(twins, sql, "aggregate")
        twins.fails(sql, state)
