"""pgcolumnar.set_options and reset_options, and the settings that give their defaults."""

import psycopg
import pytest

from harness.cluster import value

LOAD = "INSERT INTO {} SELECT g, g || repeat(md5((g / 4)::text), 12) FROM generate_series(1, 10256) g"
BAD_VALUES = [
    ("compression", "'gzip'"),
    ("compression_level", "0"),
    ("compression_level", "100"),
    ("stripe_row_limit", "0"),
    ("stripe_row_limit", "2000000000"),
    ("chunk_group_row_limit", "-1"),
    ("chunk_group_row_limit", "2000000000"),
]


def stripe_size_after_load(db, table="t"):
    db.execute(f"TRUNCATE {table}; {LOAD.format(table)}")
    return largest_stripe(db, table)


def largest_stripe(db, table="t"):
    return value(db, "SELECT max(row_count) FROM pgcolumnar.stats(%s)", table)


@pytest.fixture(autouse=True)
def table(twins):
    twins.run("CREATE TABLE t (id int, v text)")


@pytest.mark.parametrize("codec", ["lz4", "zstd", "pglz"])
def test_a_codec_saves_space_and_keeps_the_rows(twins, db, codec):
    sizes = []
    for name in "none", codec:
        db.execute("SELECT pgcolumnar.set_options('t', compression => %s, compression_level => 5)", [name])
        twins.run("TRUNCATE t", LOAD.format("t"), "TABLE t")
        sizes.append(value(db, "SELECT pg_relation_size('t')"))
    assert sizes[1] < sizes[0]


def test_stripes_written_under_different_options_mix(twins, db):
    for options in "compression => 'zstd'", "chunk_group_row_limit => 1001", "stripe_row_limit => 1500":
        db.execute(f"SELECT pgcolumnar.set_options('t', {options})")
        twins.run(LOAD.format("t"))
    twins.run("TABLE t", "SELECT count(*), max(v) FROM t WHERE id > 5000", "VACUUM t", "TABLE t")


def test_an_option_wins_over_the_setting_until_it_is_reset(db):
    db.execute("SET pgcolumnar.stripe_row_limit = 3000")
    assert stripe_size_after_load(db) == 3000
    for reset in ", stripe_row_limit => true", "":
        db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000)")
        db.execute("SELECT pgcolumnar.set_options('t', compression => 'zstd')")
        db.execute("SELECT pgcolumnar.reset_options('t', compression => true)")
        assert stripe_size_after_load(db) == 2000
        db.execute(f"SELECT pgcolumnar.reset_options('t'{reset})")
        assert stripe_size_after_load(db) == 3000


@pytest.mark.parametrize("rewrite", ["VACUUM FULL t", "ALTER TABLE t ALTER id TYPE bigint"])
def test_a_rewrite_obeys_the_options(db, rewrite):
    db.execute(LOAD.format("t"))
    db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000)")
    db.execute(rewrite)
    assert largest_stripe(db) == 2000


def test_options_are_transactional_and_reach_other_sessions(twins, db):
    other = twins.connect().columnar
    assert stripe_size_after_load(other) > 2000
    db.execute("BEGIN; SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000); ROLLBACK")
    assert stripe_size_after_load(db) > 2000
    db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000)")
    assert stripe_size_after_load(other) == 2000


def test_options_follow_the_table_and_not_its_name(db):
    db.execute("SELECT pgcolumnar.set_options('t', stripe_row_limit => 2000)")
    db.execute("ALTER TABLE t RENAME TO renamed; CREATE TABLE t (LIKE renamed)")
    assert stripe_size_after_load(db, "renamed") == 2000
    assert stripe_size_after_load(db) > 2000


def test_an_altered_options_table_is_refused(db):
    db.execute("BEGIN; ALTER TABLE pgcolumnar.options ALTER compression TYPE int USING 1")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db.execute(LOAD.format("t"))


@pytest.mark.parametrize(("name", "bad"), BAD_VALUES)
def test_bad_values_are_refused(db, name, bad):
    for sql in f"SELECT pgcolumnar.set_options('t', {name} => {bad})", f"SET pgcolumnar.{name} = {bad}":
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            db.execute(sql)


@pytest.mark.parametrize("call", ["set_options('t', compression => 'lz4')", "reset_options('t')"])
def test_only_the_owner_of_a_columnar_table_sets_options(db, call):
    db.execute("GRANT ALL ON t TO pg_monitor; SET ROLE pg_monitor")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="must be owner"):
        db.execute(f"SELECT pgcolumnar.{call}")
    db.execute("RESET ROLE; ALTER TABLE t OWNER TO pg_monitor; SET ROLE pg_monitor")
    db.execute(f"SELECT pgcolumnar.{call}")
    db.execute("RESET ROLE; SELECT pgcolumnar.alter_table_set_access_method('t', 'heap')")
    with pytest.raises(psycopg.errors.WrongObjectType):
        db.execute(f"SELECT pgcolumnar.{call}")
