"""COPY FROM with the native parser, on files as people save them and on tables of every kind."""

import contextlib

import psycopg
import pytest
from majors import MAJOR, needs

from harness.cluster import value, wait_until
from harness.copies import compare_copy, compare_rows
from harness.tables import check_tables

TABLE = "CREATE TABLE t (k int NOT NULL, v text, n numeric(8, 2))"
TOKENS = "SELECT count(*) FROM pg_locks WHERE locktype = 'userlock'"
PROGRESS = "SELECT tuples_processed, tuples_excluded, bytes_processed FROM pg_stat_progress_copy"


def lines(first, end, template="{k}\tvalue {k}\t{k}.5\n"):
    return "".join(template.format(k=k) for k in range(first, end)).encode()


def around(middle, template="{k}\tvalue {k}\t{k}.5\n"):
    """Far enough into the file that the native parser meets it."""
    return lines(0, 3000, template) + middle + lines(3001, 9000, template)


CSV = '{k},"value, {k}",{k}.5\n'
FILES = {
    "plain": ("", lines(0, 40_000)),
    "CRLF": ("(FORMAT csv)", lines(0, 9000, '{k},"two\r\nlines",1\r\n')),
    "quoted newlines": ("(FORMAT csv)", lines(0, 9000, '{k},"a\n\n""b""\n",\n')),
    "semicolons": ("(FORMAT csv, DELIMITER ';', HEADER)", b"k;v;n\n" + lines(0, 9000, "{k};1,5;2\n")),
    "byte-order mark in a header": ("(FORMAT csv, HEADER)", b"\xef\xbb\xbfk,v,n\n" + lines(0, 9000, CSV)),
    "spreadsheet": (
        "(FORMAT csv, HEADER, DELIMITER ';', FORCE_NULL (n))",
        "k;v;n\r\n".encode("utf-8-sig") + lines(0, 9000, '{k};"é ""{k}""\nx;";""\r\n')[:-2],
    ),
    "backslash escapes": ("", lines(0, 9000, "{k}\t\\\\a\\tb\\\nc\t\\N\n")),
    "escapes by number": ("", around(b"1\t\\303\\251\\x41\t1\n")),
    "escaped quotes": ("(FORMAT csv, ESCAPE '\\')", lines(0, 9000, '{k},"\\"a\n\\\\",1\n')),
    "unusual numbers": ("", around(b" 1\tv\t1e2\n")),
    "no last newline": ("", lines(0, 9000)[:-1]),
    "end marker": ("", around(b"\\.\n\xff")),
    "Latin-1": ("(ENCODING 'latin1')", around(b"1\t\xe9\t1\n")),
    "Shift JIS": ("(ENCODING 'sjis')", lines(0, 9000).replace(b"value", "表ソ".encode("sjis"))),
    "huge field": ("", around(b"1\t" + b"x" * (17 << 20) + b"\t1\n")),
}
BAD_FILES = {
    "empty line": ("", around(b"\n")),
    "extra field": ("", around(b"1\ta\t1\t1\n")),
    "two short lines": ("", around(b"1\ta\n1\n")),
    "lone CR": ("", around(b"1\ta\rb\t1\n")),
    "CRLF after LF": ("(FORMAT csv)", around(b"1,a,1\r\n", CSV)),
    "LF after CRLF": ("", around(b"1\ta\t1\n", "{k}\ta\t1\r\n")),
    "byte-order mark of a second file": ("", around(b"\xef\xbb\xbf1\ta\t1\n")),
    "UTF-16": ("", lines(0, 9000).decode().encode("utf-16")),
    "end-of-file mark of DOS": ("(FORMAT csv)", lines(0, 9000, "{k},a,1\r\n") + b"\x1a"),
    "invalid byte": ("", around(b"1\t\xe9\t1\n")),
    "zero byte": ("", around(b"1\t\0\t1\n")),
    "half a character": ("", lines(0, 9000) + b"1\t\xe2\x82"),
    "undefined character": ("(ENCODING 'win1252')", around(b"1\t\x81\t1\n")),
    "open quote": ("(FORMAT csv)", around(b'1,"a,1\n', "{k},a,1\n")),
    "bad value after quoted newlines": ("(FORMAT csv)", around(b'1,"a\nb",x\n', '{k},"a\nb",1\n')),
    "overflow": ("", around(b"1\ta\t999999.995\n")),
    "NULL": ("", around(b"\\N\ta\t1\n")),
}


@pytest.mark.parametrize("name", FILES)
def test_file(twins, name):
    options, data = FILES[name]
    twins.run(TABLE)
    for route in "stdin", "file", "program":
        copied = compare_copy(twins, f"COPY t FROM {{source}} {options}", data, route)
        assert copied.error is None
        # 13 cannot convert an encoding in bulk.
        assert copied.native_line_count >= 2000 or ("ENCODING" in options and MAJOR == 13)
    compare_rows(twins)


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file(twins, name):
    options, data = BAD_FILES[name]
    twins.run(TABLE)
    for route in "stdin", "file":
        assert compare_copy(twins, f"COPY t FROM {{source}} {options}", data, route).error
    assert compare_rows(twins) == 0
    assert value(twins.columnar, TOKENS) == 0


PARTITIONS = """CREATE TABLE t (k int NOT NULL, v text, n numeric(8, 2)) PARTITION BY HASH (k);
    CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER 0);
    CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER 1) USING heap;
    CREATE TABLE t2 (n numeric(8, 2), v text, k int NOT NULL);
    ALTER TABLE t ATTACH PARTITION t2 FOR VALUES WITH (MODULUS 3, REMAINDER 2)"""
TABLES = {
    "plain": TABLE,
    "defaults": f"{TABLE}; ALTER TABLE t ADD s serial, ADD d text DEFAULT 'd', ADD nothing int",
    "generated": f"{TABLE}; ALTER TABLE t ADD g int GENERATED ALWAYS AS (2 * k) STORED",
    "domain": "CREATE DOMAIN d AS int NOT NULL CHECK (VALUE < 9000); CREATE TABLE t (k d, v name, n money)",
    "check": f"{TABLE}; ALTER TABLE t ADD CHECK (k < 9000)",
    "unique": f"{TABLE}; CREATE UNIQUE INDEX ON t (k)",
    "foreign key": f"""{TABLE}; CREATE TABLE keys AS SELECT generate_series(0, 8999) k;
        ALTER TABLE keys ADD UNIQUE (k); ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES keys (k)""",
    "trigger": f"""{TABLE}; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.k % 1000 = 0 THEN RAISE NOTICE '%', (SELECT count(*) FROM t); END IF;
        NEW.v = upper(NEW.v); RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()""",
    "partitions": PARTITIONS,
}


@pytest.mark.parametrize("name", TABLES)
def test_table_in_a_new_connection(twins, name):
    twins.run(TABLES[name])
    session, sql = twins.connect(), "COPY t (k, v, n) FROM {source}"
    assert compare_copy(session, sql, lines(0, 9000)).native_line_count == 8000
    assert compare_copy(session, sql, lines(9000, 12_000) + b"\\N\ta\t1\n").error
    assert compare_rows(session) == 9000
    check_tables(twins)


@pytest.mark.parametrize("width", [1, 500])
def test_rows_keep_their_order(twins, width):
    twins.run("SET pgcolumnar.stripe_row_limit = 2000", TABLE)
    template = "{k}\t" + "v" * width + "\t1\n"
    data = b"".join(lines(k, k + 900, template) + b"0\t\\101\t1\n" for k in range(0, 9000, 900))
    assert compare_copy(twins, "COPY t FROM {source}", data).native_line_count > 8000
    keys = twins.columnar.execute("SELECT k FROM t ORDER BY ctid").fetchall()
    assert [k for (k,) in keys] == [int(line.split()[0]) for line in data.splitlines()]


def test_the_first_error_is_heaps(twins):
    """A duplicate is found only when COPY writes out the rows that it holds, which a bad line may precede."""
    twins.run(TABLES["unique"])
    states = set()
    for gap in 10, 400, 900:
        data = (
            lines(0, 2500, "{k}\t" + "v" * 150 + "\t1\n")
            + lines(0, 1)
            + lines(3000, 3000 + gap)
            + b"x\ta\t1\n"
        )
        states.add(compare_copy(twins, "COPY t FROM {source}", data).error["SQLSTATE"])
    assert states == {b"22P02", b"23505"}


def test_a_default_that_turns_null(twins):
    twins.run(
        TABLE, "CREATE SEQUENCE s", "ALTER TABLE t ADD d int NOT NULL DEFAULT nullif(nextval('s'), 5000)"
    )
    assert compare_copy(twins, "COPY t (k, v, n) FROM {source}", lines(0, 9000)).error["SQLSTATE"] == b"23502"
    assert twins.run("SELECT currval('s')") == [("5000",)]


def test_a_client_that_gives_up(twins):
    twins.run(TABLE)
    for data, state in (lines(0, 9000), b"57014"), (around(b"x\ta\t1\n"), b"22P02"):
        assert compare_copy(twins, "COPY t FROM {source}", data, failure=b"enough").error["SQLSTATE"] == state


def test_freeze_where_and_savepoints(twins):
    other = twins.connect()
    twins.run(TABLE)
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twins.run("BEGIN", "TRUNCATE t")
    assert compare_copy(twins, "COPY t FROM {source} (FREEZE)", lines(0, 9000)).native_line_count == 8000
    twins.run("SAVEPOINT s")
    assert compare_copy(twins, "COPY t FROM {source}", lines(0, 200_000) + b"x\ta\t1\n").error
    twins.run("ROLLBACK TO s")
    assert value(twins.columnar, TOKENS) == 0
    assert compare_copy(twins, "COPY t FROM {source} WHERE k % 2 = 0", lines(0, 9000)).tag == b"COPY 4500"
    twins.run("COMMIT")
    assert other.run("SELECT count(*) FROM t") == [("9000",)]
    assert compare_rows(twins) == 13_500


@needs(17)
def test_on_error(twins):
    twins.run(TABLES["defaults"])
    data = b"".join(lines(k, k + 700) + b"x\ta\t1\n1\ta\tx\n" for k in range(0, 9000, 700))
    copied = compare_copy(
        twins, "COPY t (k, v, n) FROM {source} (ON_ERROR ignore, LOG_VERBOSITY verbose)", data
    )
    assert (len(copied.notices), compare_rows(twins)) == (27, 9100)
    assert copied.native_line_count > 8000


@needs(17)
def test_an_error_after_a_skipped_row(twins):
    twins.run(TABLE)
    for gap in 0, 5:
        for bad in b"\\N\ta\t1\n", b"1\ta\t1\t1\n":
            data = around(b"x\ta\t1\n" + lines(0, gap) + bad)
            assert compare_copy(twins, "COPY t FROM {source} (ON_ERROR ignore)", data).error


def test_a_trigger_that_sets_the_time_zone(twins):
    twins.run(
        "CREATE TABLE t (k int, at timestamptz)",
        """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM set_config('timezone', (NEW.k / 2000)::text, true); RETURN NEW; END $$""",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    )
    assert compare_copy(twins, "COPY t FROM {source}", lines(0, 9000, "{k}\t2025-01-01\n")).native_line_count
    compare_rows(twins)


@needs(14)
def test_long_lines_bound_what_is_read_ahead(twins, db):
    """Six lines fit the limit, and there are threads for more."""
    line = b"1\t" + b"v" * (12 << 20) + b"\t1\n"
    path = twins.cluster.directory / "long_lines"
    path.write_bytes(lines(0, 1000) + b"-1\ta\t1\n" + 10 * line)
    db.execute(
        f"""{TABLE}; SET pgcolumnar.max_threads = 16;
            CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                RAISE '%', (SELECT bytes_processed FROM pg_stat_progress_copy WHERE pid = pg_backend_pid());
            END $$;
            CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.k < 0) EXECUTE FUNCTION f()"""
    )
    with pytest.raises(psycopg.errors.RaiseException) as raised:
        db.execute(f"COPY t FROM '{path}'")
    path.unlink()
    assert len(line) < int(raised.value.diag.message_primary) < 8 * len(line)


def test_serializable(twins):
    twins.run(TABLE, "CREATE TABLE u (k int)")
    other = twins.connect()
    twins.run("BEGIN ISOLATION LEVEL SERIALIZABLE", "TABLE u")
    other.run("BEGIN ISOLATION LEVEL SERIALIZABLE", "TABLE t", "INSERT INTO u VALUES (1)")
    compare_copy(twins, "COPY t FROM {source}", lines(0, 9000))
    twins.run("COMMIT")
    other.fails("COMMIT", "40001")


@needs(14)
def test_counters(twins):
    twins.run(
        TABLE,
        f"""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE NOTICE '%', (SELECT p FROM ({PROGRESS} WHERE pid = pg_backend_pid()) p);
            RETURN NULL; END $$""",
        "CREATE TRIGGER f AFTER INSERT ON t EXECUTE FUNCTION f()",
    )
    data = lines(0, 9000)
    for route in "stdin", "file":
        [(report, _)] = compare_copy(twins, "COPY t FROM {source}", data, route).notices
        assert report == f"(9000,0,{len(data)})"
    twins.run("BEGIN", "CREATE TABLE u (LIKE t)")
    compare_copy(twins, "COPY u FROM {source}", data)
    assert twins.run("SELECT pg_stat_get_xact_tuples_inserted('u'::regclass)") == [("9000",)]


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
@needs(14)
def test_an_idle_client_holds_no_thread(twins, db, ending):
    twins.run(TABLE)
    victim = twins.connect().columnar
    victim.execute("SET pgcolumnar.max_threads = 3")
    link, pid = victim.pgconn, victim.info.backend_pid
    link.nonblocking = 0
    link.send_query(b"COPY t FROM STDIN")
    link.get_result()
    link.put_copy_data(lines(0, 200_000))
    link.flush()
    wait_until(lambda: db.execute(PROGRESS).fetchone()[0] == 200_000, "what was sent is loaded", 20)
    wait_until(lambda: value(db, TOKENS) == 0, "the threads are given back", 20)
    db.execute(f"SELECT {ending}({pid})")
    with contextlib.suppress(psycopg.OperationalError):
        link.put_copy_end()
    assert link.get_result().status == psycopg.pq.ExecStatus.FATAL_ERROR
    assert value(db, "SELECT count(*) FROM t") == 0


def test_the_setting(twins):
    twins.run(TABLE, "SET pgcolumnar.enable_native_copy = off")
    assert compare_copy(twins, "COPY t FROM {source}", lines(0, 9000)).native_line_count == 0
