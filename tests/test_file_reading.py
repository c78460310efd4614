"""Parquet and Arrow files that other programs wrote: pyarrow is the oracle."""

import datetime as dt
from decimal import Decimal

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq
import pytest
from psycopg import errors
from sample_files import MOMENT, POINT, TYPES, WRITINGS, every_type, load, read, write, write_arrow

from harness.cluster import value
from harness.files import check_against_pyarrow, column_definitions, create_foreign_table, fetch, rows_of


@pytest.mark.parametrize("options", WRITINGS, ids=lambda options: options["compression"])
def test_every_type_reads_as_in_pyarrow(db, folder, options):
    pq.write_table(
        every_type(1300 if "row_group_size" in options else 300), path := folder / "a.parquet", **options
    )
    described = db.execute("SELECT data_type FROM pgcolumnar.parquet_schema(%s)", [str(path)])
    assert [name for (name,) in described] == [name for _, name, _ in TYPES]
    check_against_pyarrow(db, path)


def test_other_encodings(db, folder):
    numbers = [None if i % 11 == 0 else (i * 7919) ** 2 * (-1) ** i for i in range(3000)]
    texts = [number and f"prefix {number}" for number in numbers]
    columns = {
        ("DELTA_BINARY_PACKED", "long"): pa.array([-(2**63), 2**63 - 1, *numbers[2:]]),
        ("DELTA_BINARY_PACKED", "short"): pa.array([n and n % 2**32 - 2**31 for n in numbers], pa.int32()),
        ("DELTA_LENGTH_BYTE_ARRAY", "text"): texts,
        ("DELTA_BYTE_ARRAY", "front"): texts,
        ("BYTE_STREAM_SPLIT", "float"): pa.array([n and n / 3 for n in numbers], pa.float64()),
        ("BYTE_STREAM_SPLIT", "decimal"): pa.array([n and Decimal(n) for n in numbers], pa.decimal128(17, 1)),
        ("RLE", "flag"): [n and n > 0 for n in numbers],
        ("PLAIN", "int96"): [n and MOMENT + dt.timedelta(microseconds=n) for n in numbers],
    }
    pq.write_table(
        pa.table({name: values for (_, name), values in columns.items()}),
        path := folder / "a.parquet",
        use_dictionary=False,
        column_encoding={name: encoding for encoding, name in columns},
        use_deprecated_int96_timestamps=True,
        data_page_size=2000,
    )
    check_against_pyarrow(db, path)


def test_a_file_of_duckdb(db, folder):
    duckdb.execute(
        f"""COPY (SELECT interval '14 months 3 days 4.5 seconds' AS span, '{{"a": [1]}}'::json AS document,
                         'b'::enum('a', 'b') AS label) TO '{folder}/a.parquet'"""
    )
    columns = column_definitions(db, folder)
    assert columns == '"span" interval, "document" json, "label" text'
    row = value(db, f"SELECT t::text FROM pgcolumnar.read_parquet('{folder}') AS t({columns})")
    assert row == '("1 year 2 mons 3 days 00:00:04.5","{""a"": [1]}",b)'


@pytest.mark.parametrize(
    ("new", "codec"), [(pa.ipc.new_file, None), (pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, "zstd")]
)
def test_arrow(db, folder, new, codec):
    table = every_type(700)
    pq.write_table(table, folder / "a.parquet")
    texts = pa.array([None if i % 5 == 0 else "word" * (i // 90) for i in range(700)])
    lists = [None if i % 7 == 0 else [i, None] for i in range(700)]
    layouts = [
        ("int", pa.array(range(700))),
        ("text", texts.dictionary_encode()),
        ("text", texts.cast(pa.string_view())),
        ("text", texts.cast(pa.large_string())),
        ("text", pa.compute.run_end_encode(texts)),
        *(("int[]", pa.array(lists, kind(pa.int16()))) for kind in (pa.large_list, pa.list_view)),
        ("int[]", pa.array(lists, pa.list_(pa.int32(), 2))),
        ("date", pa.array([MOMENT.date()] * 700, pa.date64())),
        ("numeric", pa.array([Decimal("-1.5")] * 700, pa.decimal32(5, 2))),
    ]
    columns = column_definitions(db, folder)
    for number, (kind, values) in enumerate(layouts):
        table, columns = table.append_column(f"x{number}", values), f"{columns}, x{number} {kind}"
    write_arrow(folder / "a.arrow", table, new, compression=codec)
    db.execute(f"CREATE TABLE t ({columns})")
    assert load(db, "t", folder / "a.arrow") == 700
    for found, expected in zip(fetch(db, "TABLE t ORDER BY x0"), rows_of(table), strict=True):
        assert found == expected


def test_other_target_types(db, folder):
    db.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE spot AS (y text, tags text[], x bigint)"
    )
    db.execute("CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    cases = [
        ("mood", ["glad"], "glad"),
        ("inet", ["10.0.0.1/8"], "10.0.0.1/8"),
        ("char(4)", ["é"], "é"),
        ("positive", [5], "5"),
        ("numeric(6,2)", [12], "12.00"),
        ("numeric", [0.1], "0.1"),
        ("smallint", [Decimal("12.00")], "12"),
        ("float8", [Decimal("0.10")], "0.1"),
        ("timestamp", [dt.date(2020, 1, 2)], "2020-01-02 00:00:00"),
        ("int", [-7.0], "-7"),
        ("bigint[]", pa.array([[2.0**62, None]], pa.list_(pa.float32())), f"{{{2**62},NULL}}"),
        ("date", pa.array([-86_400 * 10**9], pa.timestamp("ns")), "1969-12-31"),
        ("interval", [dt.time(1, 2)], "01:02:00"),
        ("text", pa.array([1], pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
        ("date[]", pa.array([[-800000]], pa.list_(pa.date32())), '{"0222-09-04 BC"}'),
        ("int[]", [[[1, 2], [3, None]]], "{{1,2},{3,NULL}}"),
        ("spot[]", pa.array([[{"x": 1, "tags": ['a"']}, None]], pa.list_(POINT)), None),
    ]
    nested = value(db, """SELECT ARRAY[(NULL, ARRAY['a"'], 1)::spot, NULL]::text""")
    for kind, values, expected in cases:
        query = f"SELECT v::text FROM pgcolumnar.read_parquet('{write(folder, v=values)}') AS t(v {kind})"
        assert value(db, query) == (expected or nested)
    with pytest.raises(errors.CheckViolation):
        read(db, write(folder, v=[0]), "v positive")


def test_a_value_that_does_not_fit_is_an_error(db, folder):
    cases = [
        ("smallint", [1, 32768]),
        ("bigint", pa.array([2**63], pa.uint64())),
        ("int", [Decimal("1.5")]),
        ("numeric(5,1)", [Decimal("1.25")]),
        ("numeric(3,1)", [100]),
        ("numeric(5,1)", ["1.25"]),
        ("numeric(5,1)[]", [[Decimal("1.25")]]),
        ("numeric(50,1)", ["1" * 45 + ".25"]),
        ("interval day", ["1 day 01:00"]),
        ("real", [0.1]),
        ("int", [1.5]),
        ("int", [float("nan")]),
        ("bigint", [2.0**63]),
        ("date", [MOMENT]),
        ("float8", [2**53 + 1]),
        ("timestamp", pa.array([1001], pa.timestamp("ns"))),
        ("timestamp", pa.array([2**62], pa.timestamp("ms"))),
        ("timestamp(0)", pa.array([1500], pa.timestamp("ms"))),
        ("interval hour", pa.array([61], pa.duration("s"))),
        ("date", pa.array([-(2**31)], pa.date32())),
        ("varchar(2)", ["ab "]),
        ("text", ["a\0"]),
        ("text", [b"\xc3", b"\xa9"]),
        ("jsonb", pa.array([[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int8()))),
    ]
    for number, (kind, values) in enumerate(cases):
        db.execute(f"CREATE TABLE t{number} (v {kind})")
        create_foreign_table(db, f"f{number}", path := write(folder, v=values), f"v {kind}")
        write_arrow(folder / "a.arrow", pa.table({"v": values}))
        for sql in (
            f"TABLE f{number}",
            f"SELECT pgcolumnar.import_parquet('t{number}', '{path}')",
            f"SELECT pgcolumnar.import_arrow('t{number}', '{folder}/a.arrow')",
        ):
            with pytest.raises(psycopg.DataError, match='column "v": .* does not fit'):
                db.execute(sql)


def test_errors_name_their_cause(db, folder):
    with pytest.raises(
        errors.DatetimeFieldOverflow, match="it has nanoseconds\nHINT:  Read the column as text"
    ):
        read(db, write(folder, v=pa.array([1], pa.timestamp("ns"))), "v timestamp")
    with pytest.raises(errors.FeatureNotSupported, match='"file:///a.parquet": a URL is not supported'):
        read(db, "file:///a.parquet", "v int")
    with pytest.raises(errors.UndefinedFile, match="HINT:  The path is on the server"):
        read(db, folder / "missing.parquet", "v int")


def test_the_infinities_of_duckdb(db, folder):
    texts = ["-infinity", "2020-01-01", "infinity"]
    rows = f"SELECT v::date AS day, v::timestamp AS moment FROM unnest({texts}) t(v)"
    duckdb.execute(f"COPY ({rows}) TO '{folder}/a.parquet'")
    create_foreign_table(db, "f", folder)
    assert db.execute("SELECT day::text, moment::date::text FROM f").fetchall() == [(v, v) for v in texts]
    for condition in "day = 'infinity'", "moment = 'infinity'", "moment < '1900-01-01'":
        assert value(db, f"SELECT count(*) FROM f WHERE {condition}") == 1


def test_types_that_pandas_guesses(db, folder):
    """Its integers with gaps and its empty columns are floats, and its dates are timestamps."""
    nothing, days = pa.nulls(2, pa.float64()), pa.array([dt.datetime(2020, 1, 2), None], pa.timestamp("ns"))
    write(folder, "a.parquet", n=[1.0, None], day=days, note=nothing, flag=[None, None])
    write(folder, "b.parquet", n=[3, 4], day=nothing, note=["x", None], flag=[True, None])
    assert column_definitions(db, folder) == (
        '"n" double precision, "day" timestamp without time zone, "note" text, "flag" boolean'
    )
    columns = "n int, day date, note text, flag bool"
    db.execute(f"CREATE TABLE t ({columns})")
    load(db, "t", folder)
    create_foreign_table(db, "f", folder, columns)
    for table in "t", "f":
        assert db.execute(f"TABLE {table} ORDER BY n").fetchall() == [
            (1, dt.date(2020, 1, 2), None, None),
            (3, None, "x", True),
            (4, None, None, None),
            (None, None, None, None),
        ]
        assert value(db, f"SELECT count(*) FROM {table} WHERE n = 1 AND day = '2020-01-02'") == 1


def test_a_name_that_postgresql_shortens(db, folder):
    check_against_pyarrow(db, write(folder, **{"How was it? " * 5 + "éééé": [1], "x" * 70: ["a"]}))


def test_an_import_names_all_that_it_leaves_out(db, folder):
    write(folder, "year=2024/a.parquet", id=[1], ID=[2])
    db.execute("CREATE TABLE t (id int)")
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert load(db, "t", folder) == 1
    assert notices == ['columns that the table lacks were not imported: "ID", "year"']


def test_a_type_clash_names_the_column_and_both_types(db, folder):
    db.execute("CREATE TABLE t (id date)")
    with pytest.raises(
        errors.DatatypeMismatch, match='"id" is of type date, but in the file it is of type bigint'
    ):
        load(db, "t", write(folder, ID=[1]))


@pytest.mark.parametrize("storage", ["USING pgcolumnar", "USING heap", "PARTITION BY HASH (id)"])
def test_import_behaves_as_copy(db, folder, storage):
    db.execute(
        f"""CREATE TABLE t (gone int, note text DEFAULT 'none', "Name" text,
                            id int PRIMARY KEY CHECK (id >= 0),
                            twice int GENERATED ALWAYS AS (2 * id) STORED) {storage};
            ALTER TABLE t DROP gone"""
    )
    for rest in (0, 1) if "HASH" in storage else ():
        db.execute(f"CREATE TABLE t{rest} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {rest})")
    write(folder, "a.parquet", ID=range(40_000), name=["n"] * 40_000, twice=[0] * 40_000, extra=[0] * 40_000)
    write(folder, "b.parquet", note=["own"], id=[40_000])
    (folder / "_SUCCESS").touch()
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert load(db, "t", folder) == 40_001
    assert notices == ['columns that the table lacks were not imported: "extra"']
    db.execute("SET enable_seqscan = off")
    assert db.execute("SELECT * FROM t WHERE id >= 39999 ORDER BY id").fetchall() == [
        ("none", "n", 39_999, 79_998),
        ("own", None, 40_000, 80_000),
    ]
    for last, error in (
        (5, errors.UniqueViolation),
        (-1, errors.CheckViolation),
        (None, errors.NotNullViolation),
    ):
        with pytest.raises(error):
            load(db, "t", write(folder, id=[50_000, last]))
    with pytest.raises(errors.UndefinedColumn):
        load(db, "t", write(folder, other=[1]))
    with pytest.raises(errors.AmbiguousColumn):
        load(db, "t", write(folder, ID=[1], Id=[2]))
    assert value(db, "SELECT count(*) FROM t") == 40_001


def test_folders_and_globs(db, folder):
    write(folder, "day=2024-01-01/city=a%2Fb/0.parquet", n=[1])
    write(folder, "day=2024-01-02/city=__HIVE_DEFAULT_PARTITION__/0.parquet", n=[2], added=["x"])
    write(folder, "day=2024-01-02/.hidden/0.parquet", n=[3])
    write(folder, "_temporary/0/0.parquet", n=[4])
    for pattern in "**", "**/*.parquet", "*/*/*", "*":
        assert read(db, folder / pattern, "n int") == [(1,), (2,)]
    assert read(db, folder / "_temporary/0/**", "n int") == [(4,)]
    assert column_definitions(db, folder) == '"n" bigint, "added" text, "day" date, "city" text'
    assert read(db, folder, "n int, city text, added text") == [(1, "a/b", None), (2, None, "x")]
    assert read(db, folder / "*-02/*/*.parquet", "n int, day text") == [(2, "2024-01-02")]
    with pytest.raises(errors.UndefinedColumn):
        read(db, folder, "n int, misspelled int")
    for path in folder / "missing", folder / "*.missing":
        with pytest.raises(errors.UndefinedFile):
            read(db, path, "n int")


def test_names_as_people_choose_them(db, folder):
    root = folder / """Ann's "data" [2024] 100%"""
    for number, name in enumerate(["[old]/a.parquet", "a [1].parquet", "b.parquet.gzip", "c.csv.gz"]):
        write(root, name, n=[number])
    query = "SELECT array_agg(n) FROM pgcolumnar.read_parquet(%s) AS t(n int)"
    for path, expected in ("", [0, 1, 2]), ("*.parquet", [1]), ("a [1].parquet", [1]), ("**/[old]/*", [0]):
        assert value(db, query, str(root / path)) == expected


def test_a_key_spelled_null(db, folder):
    for key in "1", "NULL":
        write(folder, f"k={key}/a.parquet", n=[0])
    assert column_definitions(db, folder) == '"n" bigint, "k" bigint'
    assert read(db, folder, "k bigint") == [(1,), (None,)]
    assert read(db, folder, "k text") == [("1",), ("NULL",)]


def test_a_folder_is_read_exactly(db, folder):
    write(folder, "Key=1.25/0.parquet", key=[7])
    assert read(db, folder, '"Key" text, key int') == [("1.25", 7)]
    with pytest.raises(psycopg.DataError, match="does not fit"):
        read(db, folder, '"Key" numeric(5,1)')


def test_repeated_large_values_are_read_in_small_batches(db, folder):
    table = pa.table({"v": pa.DictionaryArray.from_arrays(pa.array([0] * 100), ["x" * 1_000_000])})
    pq.write_table(table, folder / "a.parquet")
    write_arrow(folder / "a.arrow", table)
    db.execute("CREATE TABLE t (v text)")
    assert load(db, "t", folder / "a.parquet") == load(db, "t", folder / "a.arrow") == 100
    assert value(db, "SELECT sum(length(v)) FROM t") == 200_000_000
