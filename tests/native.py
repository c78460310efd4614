"""What the tests of native plans share: a table of awkward values, and checks on EXPLAIN."""

import json

ROW_COUNT = 24_000
NAMES = {
    "scan": "ColumnarScan",
    "aggregate": "ColumnarAggregate",
    "top_n": "ColumnarTopN",
    "join": "ColumnarHashJoin",
}

COLUMNS = """
    i AS id,
    (i % 7)::smallint AS kind,
    NULLIF(i * 7919 % 1000, 13) AS amount,
    (i * 2654435761 % 1000003)::bigint * 9000000000000 + i AS big,
    (CASE i % 500 WHEN 0 THEN 'NaN' WHEN 1 THEN NULL ELSE i % 64 / 4.0::float8 END)::float8 AS ratio,
    (i % 64 / 4.0)::float4 AS level,
    (NULLIF(i % 977, 5) / 7.0)::numeric(10, 2) AS price,
    (i % 90 / 3.0)::numeric(40, 20) AS exact,
    i % 3 = 0 AS flag,
    NULLIF('city ' || i % 41, 'city 7') AS city,
    md5(i::text) AS token,
    ('c' || i % 5)::char(4) AS code,
    date '2020-01-01' + i / 100 AS day,
    timestamptz '2020-01-01 00:00+00' + i * interval '17 min' AS moment,
    ARRAY[i % 3, 1] AS tags
"""


def small_stripes(twins):
    """Many stripes and chunk groups from few rows."""
    twins.run("SET pgcolumnar.stripe_row_limit = 5000", "SET pgcolumnar.chunk_group_row_limit = 1000")


def load_events(twins):
    """Stripes with and without deleted rows, and a tail."""
    small_stripes(twins)
    twins.run(
        f"CREATE TABLE events AS SELECT {COLUMNS} FROM generate_series(1, {ROW_COUNT - 20}) i",
        f"INSERT INTO events SELECT {COLUMNS} FROM generate_series({ROW_COUNT - 19}, {ROW_COUNT}) i",
        "DELETE FROM events WHERE id BETWEEN 6000 AND 7500 OR id IN (11111, 23990)",
        "ANALYZE events",
    )
    return twins


def nodes(twins, sql, options="COSTS OFF"):
    """The nodes of the columnar side's plan, from the top down."""
    [(document,)] = twins.columnar.execute(f"EXPLAIN ({options}, FORMAT JSON) {sql}")
    pending = [(json.loads(document) if isinstance(document, str) else document)[0]["Plan"]]
    for node in pending:
        pending.extend(node.get("Plans", []))
    return pending


def steps(twins, sql, kind, options="COSTS OFF"):
    return [node for node in nodes(twins, sql, options) if node.get("Custom Plan Provider") == NAMES[kind]]


def run_native(twins, kind, sql, **options):
    """The query must use a native step of this kind, and agree with heap."""
    __tracebackhide__ = True
    assert steps(twins, sql, kind), twins.plan(sql)
    return twins.run(sql, **options)
