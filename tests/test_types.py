"""Values of every type come back exactly as they went in, wherever they are stored."""

import pytest
from majors import MAJOR, since

from harness.tables import SMALL_STRIPES, check_tables, fill
from harness.twins import Twins

FLOATS = "0 | -0 | NaN | Infinity | -Infinity | 0.1 | -1.5"
# Each type's extremes and oddities, separated by " | ".
SAMPLES = {
    "bool": "t | f",
    '"char"': "a | \\377 | \\200 | ",
    "int2": "0 | -1 | 32767 | -32768",
    "int4": "0 | -1 | 2147483647 | -2147483648",
    "int8": "0 | -1 | 9223372036854775807 | -9223372036854775808",
    "float4": f"{FLOATS} | 1e-45 | 3.4028235e38",
    "float8": f"{FLOATS} | 5e-324 | 1.7976931348623157e308",
    "numeric": f"0 | 0.000 | 1.0 | 1.00 | -1e-70 | 1e300 | NaN | {'9' * 39}"
    + " | Infinity | -Infinity" * (MAJOR >= 14),
    "numeric(12, 2)": "0 | -0.01 | 9999999999.99 | NaN",
    "numeric(38, 10)": f"0 | -{'9' * 28}.{'9' * 10} | 1.5",
    "money": "0 | -92233720368547758.08 | 1.5",
    "text": f" | a | a  | żółć 漢字 🦀 | {'x' * 126} | {'x' * 127} | {'long ' * 500}",
    "varchar(5)": " | a  | abcde",
    "char(5)": " | a | abcde | é",
    "name": f" | a | {'n' * 63}",
    "bytea": "\\x | \\x00 | \\xff00ff | \\xc328",
    "date": "2000-01-01 | 4713-11-24 BC | 5874897-12-31 | infinity | -infinity",
    "time": "00:00 | 24:00 | 12:34:56.789012",
    "timetz": "00:00+15:59 | 24:00-15:59",
    "timestamp": "2000-01-01 | 1999-12-31 23:59:59.999999 | infinity | -infinity",
    "timestamptz": "2000-01-01 00:00+05 | 294276-12-31 23:59+00 | infinity | -infinity",
    "interval": "0 | 1 month | 30 days | 720 hours | -178000000 years",
    "uuid": "00000000-0000-0000-0000-000000000000 | ffffffff-0123-4567-89ab-cdefffffffff",
    "json": '{"a":  1, "a": 2} | null',
    "jsonb": '{"a": [1, 2.50, {"b": null}]} | 1.0 | []',
    "jsonpath": "$.a[*] ? (@ > 1)",
    "xml": "<a>b</a> | text",
    "inet": "127.0.0.1 | ::1/64",
    "cidr": "127.0.0.0/8 | ::/0",
    "macaddr": "08:00:2b:01:02:03",
    "macaddr8": "08:00:2b:01:02:03:04:05",
    "bit(3)": "000 | 101",
    "varbit": " | 1 | 101010101",
    "point": "(0,-0) | (NaN,1.5)",
    "line": "{1,2,3}",
    "lseg": "[(0,0),(1,1)]",
    "box": "(1,1),(0,0)",
    "path": "[(0,0),(1,1)] | ((0,0),(1,1),(2,0))",
    "polygon": "((0,0),(1,1),(2,0))",
    "circle": "<(0,0),1>",
    "tsvector": " | a:1A b:2",
    "tsquery": "a & !b",
    "int4range": "empty | [1,5) | (,)",
    "int8range": "[1,)",
    "numrange": "[1.0,2.00]",
    "daterange": "[2000-01-01,infinity)",
    "tsrange": "[2000-01-01,2001-01-01]",
    "tstzrange": "(2000-01-01,2001-01-01)",
    "oid": "0 | 2147483648 | 4294967295",
    "xid": "0 | 4294967295",
    "xid8": "0 | 18446744073709551615",
    "cid": "0 | 4294967295",
    "tid": "(0,0) | (4294967295,65535)",
    "pg_lsn": "0/0 | FFFFFFFF/FFFFFFFF",
    "pg_snapshot": "10:20:10,14",
    "txid_snapshot": "10:20:",
    "aclitem": "postgres=r/postgres",
    "refcursor": "portal",
    "int2vector": " | 1 2",
    "oidvector": "1 2",
    "regclass": "pg_class",
    "regcollation": '"C"',
    "regconfig": "english",
    "regdictionary": "simple",
    "regnamespace": "pg_catalog",
    "regoper": "||/",
    "regoperator": "+(int,int)",
    "regproc": "now",
    "regprocedure": "abs(int)",
    "regrole": "postgres",
    "regtype": "int",
    "int[]": "{} | {1,NULL} | [2:3][0:0]={{1},{2}}",
    "float8[]": "{NaN,-0}",
    "text[]": '{"",NULL,"a b"}',
    "mood": "sad | happy",
    "pair": "(1.50,a) | (,)",
    "pair[]": '{"(1,a)",NULL}',
    "positive": "1 | 5",
    "amount": "1.50 | 2",
}
if MAJOR >= 14:
    SAMPLES |= {
        "int4multirange": "{} | {[1,2),[5,9)}",
        "int8multirange": "{[1,2)}",
        "nummultirange": "{[1.0,2.00)}",
        "datemultirange": "{[2000-01-01,)}",
        "tsmultirange": "{[2000-01-01,)}",
        "tstzmultirange": "{[2000-01-01,)}",
    }
SAMPLES |= since(15, ("numeric(5, -3)", "0 | 12000 | -99999000"))
SAMPLES |= since(19, ("oid8", "0 | 18446744073709551615"), ("regdatabase", "postgres"))
# Types with no input function, which only the server itself stores.
INTERNAL = r"gtsvector|pg_node_tree|pg_ndistinct|pg_dependencies|pg_mcv_list|pg_brin_.*"


@pytest.fixture(scope="module")
def typed(cluster):
    with Twins.in_new_schema(cluster, SMALL_STRIPES) as twins:
        twins.run(
            "CREATE TYPE mood AS ENUM ('sad', 'happy')",
            "CREATE TYPE pair AS (n numeric, t text)",
            "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
            "CREATE DOMAIN amount AS numeric",
        )
        yield twins


def test_no_built_in_type_is_left_out(typed):
    listed = ", ".join(f"'{name}'::regtype" for name in SAMPLES)
    assert not typed.run(
        f"""SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace
            AND typtype IN ('b', 'r', 'm') AND typname !~ '^(_.*|{INTERNAL})$' AND oid NOT IN ({listed})"""
    )


@pytest.mark.parametrize("type_name", SAMPLES)
def test_round_trip(typed, type_name):
    samples = [f"'{sample}'::{type_name}" for sample in SAMPLES[type_name].split(" | ")]

    def pick(index):
        arms = " ".join(f"WHEN {i} THEN {sample}" for i, sample in enumerate(samples))
        return f"CASE {index} {arms} END"

    # The one-byte column in between puts the others at odd offsets.
    columns = (
        f"g int, mixed {type_name}, odd bool, runs {type_name}, constant {type_name}, absent {type_name}"
    )
    values = f"g, {pick(f'g % {len(samples) + 1}')}, true, {pick(f'g / 60 % {len(samples)}')}, {samples[-1]}"
    typed.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns})")
    fill(typed, "stripes", "t", 1700, values)
    fill(typed, "tail", "t", 200, values)
    typed.run("TABLE t", "VACUUM t", "TABLE t", "SELECT t FROM t WHERE g % 100 = 7 FOR UPDATE")


def test_float_bits_survive(twins, layout):
    twins.run("CREATE TABLE t (a float8, b float4)")
    fill(twins, layout, "t", 1000, "CASE WHEN g % 9 = 0 THEN -'NaN'::float8 ELSE sin(g) END, g * -0.01")
    twins.run("SELECT float8send(a), float4send(b) FROM t")


@pytest.mark.parametrize("size", [2_000, 8_100, 8_200, 70_000, 3_000_000])
def test_large_values(twins, layout, size):
    noise = f"SELECT left(string_agg(md5(i::text), ''), {size}) FROM generate_series(0, {size // 32}) i"
    twins.run("CREATE TABLE t (id int PRIMARY KEY, noise text, plain bytea)")
    large = "CASE WHEN g % 380 = 0 THEN {} END".format
    fill(
        twins, layout, "t", 400, f"g, {large(f'({noise}) || g')}, {large(f'repeat(g::text, {size})::bytea')}"
    )
    digests = "SELECT id, md5(noise), md5(plain), length(noise), substr(noise, 1990, 20) FROM t"
    twins.run(digests, f"{digests} WHERE id = 760", "UPDATE t SET id = -id WHERE id > 700", digests)
    twins.run("DELETE FROM t WHERE id = 380", "VACUUM t", digests, "VACUUM FULL t", digests)


def test_a_value_of_a_hundred_megabytes(twins):
    twins.run("CREATE TABLE t (v text)", "INSERT INTO t SELECT repeat(repeat('0123456789', 1000), 10000)")
    twins.run("SELECT length(v), md5(v) FROM t", "VACUUM t", "SELECT length(v), md5(v) FROM t")


def test_1600_columns(twins, layout):
    kinds = [("int2", "g + {}"), ("text", "CASE WHEN g % 3 > 0 THEN ({} % 9)::text END"), ("int4", "g * {}")]
    columns = [kinds[i % 3] for i in range(1600)]
    twins.run(f"CREATE TABLE t ({', '.join(f'c{i} {kind}' for i, (kind, _) in enumerate(columns))})")
    fill(twins, layout, "t", 400, ", ".join(value.format(i) for i, (_, value) in enumerate(columns)))
    twins.run("CREATE INDEX ON t (c1599)", "UPDATE t SET c0 = 0 WHERE c1599 % 50 = 0")
    twins.run("SELECT md5(t::text) FROM t", "SELECT * FROM t WHERE c1599 = 1900", "VACUUM t")
    twins.run("SELECT md5(t::text) FROM t", "SELECT sum(c1599), max(c1597) FROM t")


@pytest.mark.parametrize("options", ["", "(FREEZE)", "(FORMAT csv, DELIMITER E'\\t', NULL '\\N')"])
@pytest.mark.parametrize("row_count", [0, 1, 511, 512, 513, 2000, 2001, 2512, 5000])
def test_copy(cluster, row_count, options):
    data = "".join(f"{i}\t{'text ' + str(i % 50) if i % 9 else chr(92) + 'N'}\n" for i in range(row_count))
    with Twins.in_new_schema(cluster, SMALL_STRIPES) as twins:
        twins.run("BEGIN", "CREATE TABLE t (id int PRIMARY KEY, v text, d serial)")
        twins.run(f"COPY t (id, v) FROM STDIN {options}", copy_data=data.encode())
        twins.run("COMMIT")
        twins.fails("COPY t (id, v) FROM STDIN", "23505", copy_data=b"-1\ta\n-1\tb\n")
        check_tables(twins)


def test_length_of_a_column_that_became_text_without_a_rewrite(twins):
    twins.run(
        "CREATE EXTENSION IF NOT EXISTS citext",
        "CREATE TABLE k AS SELECT ('éÉ' || g % 3000)::citext AS a FROM generate_series(1, 20000) g",
        "ALTER TABLE k ALTER a TYPE text",
        "SELECT sum(length(a)), sum(octet_length(a)) FROM k",
    )


@pytest.mark.parametrize(
    ("old", "new", "expression"),
    [
        ("date", "float4", "date '2000-01-01' + (g - 3000)"),
        ("time", "float8", "time '00:00' + g * interval '1 s'"),
        ("numeric", "bytea", "round(g / 7.0, 2)"),
        ("bytea", "numeric", "'\\x00800100'::bytea || set_byte('\\x0000', 0, g % 200 + 1)"),
    ],
)
def test_a_column_that_changed_its_kind_without_a_rewrite(twins, old, new, expression):
    twins.run(
        f"CREATE TABLE k AS SELECT g, (CASE WHEN g % 17 > 0 THEN {expression} END)::{old} AS v"
        " FROM generate_series(1, 6000) g",
        "DELETE FROM k WHERE g % 13 = 0",
        f"BEGIN; CREATE CAST ({old} AS {new}) WITHOUT FUNCTION",
        f"ALTER TABLE k ALTER v TYPE {new} USING v::{new}",
        f"DROP CAST ({old} AS {new}); COMMIT",
        "SELECT v, count(*) FROM k GROUP BY v",
        "SELECT v, g FROM k ORDER BY v, g LIMIT 7",
        *(f"SELECT sum(g) FROM k WHERE v {op} (SELECT v FROM k WHERE g = 3001)" for op in ("=", "<", ">=")),
    )
