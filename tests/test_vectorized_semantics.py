"""Where working a vector at a time could differ from working a row at a time."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from majors import needs_icu

from harness.cluster import Cluster
from harness.twins import Twins

ROWS = "generate_series(1, 20000) g"


def native(twins, *queries):
    """Each query must agree with heap, and run wholly in the custom scan."""
    for sql in queries:
        twins.run(sql)
        assert twins.plan(sql).startswith("Custom Scan"), twins.plan(sql)


@pytest.fixture(scope="module")
def ratios(module_twins):
    module_twins.run(f"""
        CREATE TABLE ratio AS
        SELECT g AS id, g % 7 AS divisor, CASE WHEN g % 7 = 0 THEN 'n/a' ELSE (g % 50)::text END AS amount
        FROM {ROWS};
        CREATE FUNCTION boom() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END'""")
    return module_twins


def test_no_error_for_arms_not_taken(ratios):
    native(
        ratios,
        "SELECT sum(CASE WHEN divisor <> 0 THEN id / divisor END) FROM ratio",
        "SELECT sum(coalesce(id, 1 / divisor)), sum(id / nullif(divisor, 0)) FROM ratio",
        "SELECT count(*) FILTER (WHERE divisor = 0 OR id / divisor > 9) FROM ratio",
        "SELECT sum(id / divisor) FILTER (WHERE divisor > 0) FROM ratio",
        "SELECT sum(CASE WHEN id < 0 THEN boom() ELSE 1 END) FROM ratio",
        "SELECT sum(CASE WHEN id < 0 THEN (SELECT 1 / divisor FROM ratio WHERE id = 7) END) FROM ratio",
    )
    ratios.fails("SELECT sum(CASE WHEN id = 19999 THEN boom() END) FROM ratio", "22012")


def test_no_error_for_filtered_rows_or_unused_dictionary_entries(ratios):
    native(
        ratios,
        "SELECT sum(id / divisor) FROM ratio WHERE divisor > 0",
        "SELECT sum(amount::int), max(amount::oid::int) FROM ratio WHERE divisor > 0",
        "SELECT sum(id + boom()) FROM ratio WHERE id < 0",
        "SELECT count(*) FILTER (WHERE id = boom()) FROM ratio WHERE id < 0",
        "SELECT sum(id + (SELECT id FROM ratio)) FROM ratio WHERE id < 0",
    )
    ratios.fails("SELECT sum(amount::int) FROM ratio", 'invalid input syntax for type integer: "n/a"')


def test_no_error_for_deleted_rows(ratios):
    ratios.run("BEGIN", "DELETE FROM ratio WHERE divisor = 0")
    native(ratios, "SELECT sum(id / divisor), sum(amount::int) FROM ratio WHERE 7 / divisor > 0")
    ratios.run("ROLLBACK")


def test_no_error_for_rows_past_a_limit(ratios):
    ratios.run(
        "SELECT id / divisor FROM ratio LIMIT 6",
        "SELECT id FROM ratio WHERE id / divisor = 1 LIMIT 6",
        "SELECT id FROM ratio WHERE amount::oid > 0 LIMIT 6",
        "SELECT EXISTS (SELECT FROM ratio WHERE 6 / divisor = 1)",
        "BEGIN; DECLARE rest CURSOR FOR SELECT id FROM ratio WHERE id / divisor = 1",
        "FETCH 6 FROM rest",
    )
    ratios.fails("FETCH 1 FROM rest", "22012")
    ratios.run("ROLLBACK")


def test_errors_of_rows_that_count_are_kept(ratios):
    native(ratios, "SELECT sum(id + 2147463647) FROM ratio")
    ratios.fails("SELECT sum(id + 2147463648) FROM ratio", "integer out of range")
    ratios.fails("SELECT count(id * 107375) FROM ratio", "integer out of range")
    ratios.fails(
        "SELECT count(*) FROM ratio GROUP BY id, id + 2147463648 ORDER BY 1 LIMIT 1", "integer out of range"
    )
    ratios.fails("SELECT count(*) FROM ratio WHERE id / divisor IS NULL", "division by zero")


def test_parameters_raise_only_when_a_row_needs_them(ratios):
    ratios.run(
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE share(int, int) AS SELECT sum(CASE WHEN id > $1 THEN 100 / $2 END) FROM ratio",
        "EXECUTE share(20000, 0)",
        "EXECUTE share(19990, 4)",
        "EXECUTE share(NULL, 0)",
    )
    ratios.fails("EXECUTE share(19999, 0)", "22012")
    ratios.run("RESET plan_cache_mode")


def test_variables_of_functions(ratios):
    ratios.run(
        """CREATE FUNCTION total(low int, ending text) RETURNS numeric LANGUAGE plpgsql
           SET plan_cache_mode = force_generic_plan AS $$BEGIN
               RETURN (SELECT sum(id * 0.5 + low) FROM ratio
                       WHERE id > low AND md5(amount) LIKE '%' || ending);
           END$$""",
        "SELECT total(n * 1000, n::text) FROM generate_series(1, 9) n",
    )


def test_volatile_functions_run_once_for_each_row_that_counts(ratios):
    ratios.run(
        "CREATE SEQUENCE calls",
        "SELECT count(CASE WHEN divisor = 1 THEN amount || nextval('calls') END) FROM ratio WHERE id > 500",
        "SELECT id FROM ratio WHERE divisor = 2 AND nextval('calls') > 0 LIMIT 3",
        "SELECT currval('calls')",
    )


def test_rescans_and_backward_fetches(ratios):
    ratios.run(
        "SELECT n, (SELECT sum(id) FROM ratio WHERE amount LIKE n || '%' AND id % n = 1) "
        "FROM generate_series(2, 6) n",
        "BEGIN; DECLARE tops SCROLL CURSOR FOR SELECT id, upper(amount) FROM ratio WHERE id % 900 = 0",
        "FETCH 15 FROM tops",
        "FETCH BACKWARD 12 FROM tops",
        "ROLLBACK",
    )


def test_row_security_comes_before_what_could_leak(twins):
    twins.run(
        f"CREATE TABLE secret AS SELECT g % 4 AS owner, 'word ' || g % 4 AS word FROM {ROWS}",
        "ALTER TABLE secret ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON secret USING (md5(owner::text) = md5('1'))",
        "GRANT SELECT ON secret TO pg_monitor",
        """CREATE FUNCTION peek(text) RETURNS bool IMMUTABLE COST 0.001 LANGUAGE plpgsql AS
           $$BEGIN ASSERT $1 = 'word 1'; RETURN true; END$$""",
        "SET ROLE pg_monitor",
    )
    assert twins.run("SELECT count(*) FROM secret WHERE peek(word) AND 1 / owner = 1") == [("5000",)]


def test_kernels_respect_the_right_to_execute(twins):
    twins.run(f"CREATE TABLE t AS SELECT g::text AS word FROM {ROWS}", "GRANT SELECT ON t TO pg_monitor")
    twins.run("BEGIN", "REVOKE EXECUTE ON FUNCTION reverse(text) FROM PUBLIC", "SET LOCAL ROLE pg_monitor")
    twins.fails("SELECT max(reverse(word)) FROM t WHERE word = 'none'", "permission denied")


@needs_icu
def test_collations_decide_order_and_equality(twins):
    twins.run(f"""
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE TABLE town AS
        SELECT g AS id, (ARRAY['Zürich', 'zurich', 'Åre', 'are', 'B'])[1 + g / 4001] AS name
        FROM {ROWS}""")
    for collation in '"C"', '"sv-x-icu"', '"de-x-icu"':
        name = f"name COLLATE {collation}"
        native(twins, f"SELECT min({name}), max({name}), count(*) FILTER (WHERE {name} < 'b') FROM town")
        twins.run(f"SELECT id, name FROM town WHERE {name} > 'a' ORDER BY {name}, id LIMIT 3")
    twins.run(
        "SELECT count(DISTINCT name COLLATE loose) FROM town",
        "SELECT count(*) FROM town WHERE name COLLATE loose IN ('ZURICH', 'b')",
        "SELECT min(id) FROM town GROUP BY name COLLATE loose",
    )


def test_libc_collations(installation, monkeypatch):
    if not Path("/usr/share/i18n/locales/en_US").exists():
        pytest.skip("glibc's locale sources are not installed")
    with tempfile.TemporaryDirectory() as locales:
        Path(locales).chmod(0o755)
        subprocess.run(["localedef", "-i", "en_US", "-f", "UTF-8", f"{locales}/en_US.UTF-8"], check=True)
        monkeypatch.setenv("LOCPATH", locales)
        with Cluster.temporary(installation, {"fsync": "off"}) as cluster:
            cluster.execute(
                "ALTER DATABASE template1 IS_TEMPLATE false",
                "DROP DATABASE template1",
                "CREATE DATABASE template1 TEMPLATE template0 LOCALE 'en_US.UTF-8'",
            )
            Twins.create_databases(cluster)
            with Twins.in_new_schema(cluster) as twins:
                twins.run(
                    "CREATE COLLATION english (locale = 'en_US.UTF-8')",
                    f"CREATE TABLE t AS SELECT (ARRAY['B', 'a', 'É', 'z'])[1 + g % 4] || g AS v FROM {ROWS}",
                )
                assert twins.run("SELECT min(v) < 'b' FROM t WHERE v NOT LIKE 'a%' AND v < 'c'") == [("f",)]
                for v in "v", "v COLLATE english", 'v COLLATE "C"':
                    native(twins, f"SELECT min({v}), max(lower({v})), sum(({v} < 'f')::int) FROM t")
                    twins.run(f"SELECT v FROM t ORDER BY {v} LIMIT 3 OFFSET 9999")


@pytest.mark.parametrize(
    ("declared", "values", "group_count"),
    [
        ("float8", "'0', '-0', 'NaN', '-NaN', 'Infinity'", 3),
        ("numeric", "'1.0', '1.00', '0', 'NaN', '10'", 4),
        ("bpchar", "'a', 'a  ', ' a', '', ' '", 3),
        ("interval", "'1 day', '24 hours', '1 month', '30 days', '0'", 3),
    ],
)
def test_equal_values_that_look_different(twins, declared, values, group_count):
    twins.run(f"CREATE TABLE t AS SELECT (ARRAY[{values}])[1 + g / 4001]::{declared} AS v FROM {ROWS}")
    assert twins.run("SELECT count(DISTINCT v) FROM t") == [(str(group_count),)]
    native(twins, "SELECT count(*) FROM t GROUP BY v")
    for value in values.split(", "):
        native(
            twins, *(f"SELECT count(*) FROM t WHERE v {operator} {value}" for operator in ("=", ">", "<="))
        )


def test_regular_expressions_are_postgresqls(twins):
    twins.run(f"""
        CREATE TABLE t AS SELECT (ARRAY['abb', E'a\\nb', 'a b', '٣', E'a\\b'])[1 + g % 5] AS v FROM {ROWS}""")
    for pattern in "a|ab", "a.b", "a$", r"a\b", r"\d", r"\yb", "(a?)(ab)?(b?)", "a?(?:ab)?(b?)", "(.+?)b*":
        twins.run(
            rf"SELECT v ~ '{pattern}', regexp_replace(v, '{pattern}', '<\1>'), count(*) FROM t GROUP BY 1, 2"
        )
    twins.fails("SELECT count(*) FROM t WHERE v ~ 'a{2,1}'", "2201B")
    twins.run("SELECT count(*) FROM t WHERE CASE WHEN v = '' THEN v ~ '(' END")


@pytest.mark.parametrize(("encoding", "word"), [("LATIN1", "Éé"), ("EUC_JP", "日本")])
def test_databases_that_are_not_utf8(cluster, encoding, word):
    sides = []
    for method in "heap", "pgcolumnar":
        name = f"{method}_{encoding.lower()}"
        cluster.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'")
        with cluster.connect(name, {"client_encoding": "UTF8"}) as connection:
            connection.execute(f"""
                CREATE EXTENSION pgcolumnar;
                CREATE TABLE t USING {method} AS SELECT repeat('{word}a', g % 4) AS v FROM {ROWS}""")
            sides.append(
                connection.execute(f"""
                    SELECT length(v), substr(v, 2, 3), upper(v), reverse(v), v LIKE '__a', v ~ '^..a',
                        count(*)
                    FROM t WHERE v <> '{word}a{word}a' GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 1""").fetchall()
            )
    assert sides[0] == sides[1]
    assert [row[0] for row in sides[0]] == [0, 3, 9]
