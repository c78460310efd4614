"""What a driver does through the extended protocol, which the twins' simple queries never use."""

import datetime
import decimal
import uuid

import psycopg
import pytest
from psycopg.types.json import Jsonb

from harness.cluster import value
from harness.tables import check_tables

TYPES = ["int8", "int2", "text", "numeric", "float8", "timestamptz", "uuid", "bytea", "jsonb", "int4[]"]
ROW_COUNT = 5000


def row(i):
    return (
        i,
        i % 7,
        None if i % 11 == 0 else f"né\t{i % 50}",
        decimal.Decimal(i).scaleb(-2),
        i / 8,
        datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(minutes=i),
        uuid.UUID(int=i),
        bytes([0, i % 256]) * (9000 if i % 1000 == 0 else 1),
        Jsonb({"n": i}),
        [i, None],
    )


@pytest.fixture(autouse=True)
def table(twins):
    twins.run(
        """CREATE TABLE t (id int8 PRIMARY KEY, kind int2, label text, amount numeric, ratio float8,
                           at timestamptz, token uuid, data bytea, document jsonb, list int4[])"""
    )
    on_both(twins, lambda db: copy_in(db, map(row, range(ROW_COUNT))))
    twins.run("ANALYZE t")


def copy_in(db, rows):
    with db.cursor().copy("COPY t FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(TYPES)
        for values in rows:
            copy.write_row(values)


def on_both(twins, action):
    expected, actual = action(twins.heap), action(twins.columnar)
    assert actual == expected
    return actual


def test_binary_copy_round_trip(twins):
    def copy_out(db):
        with db.cursor().copy("COPY t TO STDOUT (FORMAT binary)") as copy:
            copy.set_types(TYPES)
            return list(copy.rows())

    rows = on_both(twins, copy_out)
    assert [values[:8] for values in rows] == [row(i)[:8] for i in range(ROW_COUNT)]
    check_tables(twins)


def test_a_copy_that_the_client_abandons_leaves_nothing(twins, db):
    def rows():
        yield from map(row, range(ROW_COUNT, 2 * ROW_COUNT))
        raise KeyError

    with pytest.raises(KeyError):
        copy_in(db, rows())
    check_tables(twins)


@pytest.mark.parametrize("plans", ["auto", "force_generic_plan"])
@pytest.mark.parametrize("binary", [False, True])
def test_prepared_statements(twins, db, plans, binary):
    query = """SELECT label, count(*), sum(amount), max(at) FROM t WHERE kind = ANY (%s) AND ratio > %s
               GROUP BY label ORDER BY label LIMIT %s"""

    def run(db):
        db.prepare_threshold = 0
        results = []
        for i in range(12):
            parameters = [[i % 7, 3], None if i == 9 else i * 50.0, i]
            results.append(db.execute(query, parameters, binary=binary).fetchall())
            db.execute("UPDATE t SET amount = amount + %s WHERE id = %s", [i, 4900 + i])
        return results

    twins.run(f"SET plan_cache_mode = {plans}")
    assert any(on_both(twins, run))
    name = value(db, "SELECT min(name) FROM pg_prepared_statements WHERE statement ~ '^SELECT label'")
    assert "ColumnarAggregate" in twins.plan(f"EXECUTE {name}('{{1}}', 0, 5)")


def test_a_pipeline_of_upserts_commits_or_fails_as_one(twins):
    upsert = "INSERT INTO t (id, kind) VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET kind = excluded.kind"
    for db in twins.heap, twins.columnar:
        db.cursor().executemany(upsert, [(i, 9) for i in range(ROW_COUNT - 300, ROW_COUNT + 300)])
        with pytest.raises(psycopg.errors.NotNullViolation), db.transaction():
            db.cursor().executemany(upsert, [(-1, 1), (1, 8), (None, 1)])
    check_tables(twins)


@pytest.mark.parametrize(
    "query",
    ["SELECT * FROM t WHERE kind < %s", "SELECT id, sum(ratio) FROM t WHERE kind < %s GROUP BY 1 ORDER BY 1"],
)
@pytest.mark.parametrize("withhold", [False, True])
def test_server_side_cursors(twins, query, withhold):
    def read(db):
        with db.cursor("reader", scrollable=True, withhold=withhold) as cursor:
            db.execute("BEGIN")
            cursor.execute(query, [5])
            pages = [cursor.fetchmany(700)]
            db.execute("DELETE FROM t WHERE id % 2 = 0")
            if withhold:
                db.execute("COMMIT")
            pages.append(cursor.fetchmany(700))
            cursor.scroll(-1000)
            pages.append(list(cursor))
        return pages

    assert all(on_both(twins, read))
