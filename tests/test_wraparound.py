"""Tables freeze, and stay right while transaction ids and multixact ids go all the way round."""

from majors import needs

from harness.cluster import Cluster, value, wait_until
from harness.tables import LAYOUTS, check_tables, fill
from harness.twins import Twins

LEAP = 2**30


def leap_to(server, position):
    """Skip to an id at the start of a segment of each log, where PostgreSQL expects a file of zeros."""
    server.stop()
    epoch, number = divmod(position + 2**20, 2**32)
    server.run("pg_resetwal", f"--epoch={epoch}", f"-x{number}", f"-m{number},{number}", server.data)
    for log, ids_per_segment in ("pg_xact", 2**20), ("pg_multixact/offsets", 2**16):
        server.run("truncate", "--size=256K", server.data / log / f"{number // ids_per_segment:04X}")
    server.start()


def change_and_lock(twins, round_number):
    other = twins.connect()
    for table in LAYOUTS:
        other.run("BEGIN", f"SELECT FROM {table} WHERE id % 20 IN (1, 2) FOR KEY SHARE")
        twins.run(f"UPDATE {table} SET v = v || '+' WHERE id % 20 = 1", f"SELECT FROM {table} FOR KEY SHARE")
        other.run(
            "COMMIT", f"BEGIN; DELETE FROM {table} WHERE id > 900; INSERT INTO {table} VALUES (0); ROLLBACK"
        )
        twins.run(f"DELETE FROM {table} WHERE id % 50 = {round_number + 3}")
        twins.run(
            f"INSERT INTO {table} SELECT g + {round_number + 1}0000, 'new' FROM generate_series(1, 400) g"
        )


def test_wraparound(installation):
    settings = {"fsync": "off", "autovacuum": "off", "vacuum_multixact_freeze_min_age": 0}
    with Cluster.temporary(installation, settings) as server:
        server.execute("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
        Twins.create_databases(server)
        with Twins.in_new_schema(server) as first:
            for table in LAYOUTS:
                first.run(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)")
                fill(first, table, table, 1500, "g, g")
            twins = first
            for round_number in range(5):
                change_and_lock(twins, round_number)
                # pg_resetwal forgets the members of older multixacts, so those must be settled first.
                server.run("vacuumdb", "--all", "--disable-page-skipping")
                leap_to(server, (round_number + 1) * LEAP)
                twins = first.connect()
                server.run("vacuumdb", "--all")
                check_tables(twins)
                ages = "SELECT max(greatest(age(relfrozenxid), mxid_age(relminmxid))) FROM pg_class"
                assert value(twins.columnar, f"{ages} WHERE relname = ANY(%s)", list(LAYOUTS)) < LEAP // 2
            assert value(twins.columnar, "SELECT txid_current()") > 2**32
        assert not server.new_trouble()


@needs(14)
def test_vacuum_freezes_a_table_when_no_xid_is_left(installation):
    """Cutting off the dead rows' pages would take one. Autovacuum starts by itself, even though it is off."""
    with Cluster.temporary(installation, {"fsync": "off", "autovacuum": "off"}) as server:
        server.execute("CREATE TABLE t USING pgcolumnar AS SELECT generate_series(1, 1000)::text AS v")
        server.execute("BEGIN; INSERT INTO t SELECT md5(g::text) FROM generate_series(1, 20000) g; ROLLBACK")
        leap_to(server, 2**31 - 2**21)
        with server.connect() as db:
            age = "SELECT age(relfrozenxid) FROM pg_class WHERE relname = 't'"
            wait_until(lambda: value(db, age) < 1000, "the table is frozen", seconds=30)
            assert value(db, "SELECT count(*) FROM t") == 1000
