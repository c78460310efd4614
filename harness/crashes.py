"""Crashes a server at random points under a mixed load, and checks what recovery brings back.

Each transaction makes the same changes to a columnar table and to a heap table beside it, so that the two
must be equal after any crash.
"""

import itertools
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import psycopg

from harness.cluster import Cluster, Connection, value
from harness.tables import SMALL_STRIPES, check_structures

# The operating system survives these crashes, so fsync adds nothing.
SETTINGS = {"fsync": "off", "wal_consistency_checking": "generic", "shared_buffers": "8MB", **SMALL_STRIPES}
WRITERS = 2
KEYS_PER_WRITER = 12_000
DIFFERENCE = """SELECT count(*) FROM (
    (TABLE ours EXCEPT ALL TABLE oracle) UNION ALL (TABLE oracle EXCEPT ALL TABLE ours)) rows"""


class MixedLoad:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.dice = cluster, random.Random(seed)
        self.acknowledged: set[int] = set()
        # Commits that were sent but not answered, which may have gone either way.
        self.in_doubt: set[int] = set()
        self._numbers = itertools.count()
        cluster.execute(
            "CREATE TABLE oracle (id int PRIMARY KEY, k int, v text)",
            "CREATE TABLE ours (LIKE oracle INCLUDING ALL) USING pgcolumnar",
            "CREATE INDEX ON ours (k)",
            "CREATE TABLE commits (number int) USING pgcolumnar",
        )

    @contextmanager
    def running(self) -> Iterator[list[int]]:
        """Writers and a vacuum loop. Yields the process ids of their backends."""
        stop, connections = Event(), [self.cluster.connect() for _ in range(WRITERS + 1)]
        pids = [connection.info.backend_pid for connection in connections]
        with ThreadPoolExecutor(len(connections)) as pool:
            workers = [
                pool.submit(self._work, connection, role, random.Random(self.dice.random()), stop)
                for role, connection in enumerate(connections)
            ]
            try:
                yield pids
            finally:
                stop.set()
            for worker in workers:
                worker.result()

    def crash_once(self) -> None:
        with self.running() as pids:
            time.sleep(self.dice.uniform(0.02, 0.6))
            if self.dice.random() < 0.5:
                self.cluster.kill_backend(self.dice.choice(pids))
            else:
                self.cluster.crash()
        self.check(self.cluster)

    def check(self, cluster: Cluster) -> None:
        """`cluster` is the loaded one, or a promoted copy."""
        with cluster.connect() as connection:
            committed = {number for (number,) in connection.execute("TABLE commits")}
            assert self.acknowledged <= committed, "an acknowledged commit is lost"
            assert committed <= self.acknowledged | self.in_doubt, "a transaction that never committed shows"
            self.acknowledged, self.in_doubt = committed, set()
            assert value(connection, DIFFERENCE) == 0, "the table differs from its heap twin"
            check_structures(connection)
            connection.execute("SET enable_seqscan = off")
            for condition in "id >= 0", "k >= 0":
                digest = (
                    f"SELECT (count(*), sum(hashtext(t::text)))::text FROM {{}} t WHERE {condition}".format
                )
                assert value(connection, digest("ours")) == value(connection, digest("oracle")), condition

    def _work(self, connection: Connection, role: int, dice: random.Random, stop: Event) -> None:
        try:
            while not stop.is_set():
                if role < WRITERS:
                    self._transact(connection, role * KEYS_PER_WRITER, dice)
                else:
                    options = f"TRUNCATE {dice.random() < 0.1}, FREEZE {dice.random() < 0.3}"
                    vacuum = f"VACUUM ({options}) ours, commits"
                    connection.execute(dice.choices([vacuum, "VACUUM oracle", "CHECKPOINT"], [12, 1, 1])[0])
                    stop.wait(0.01)
        except psycopg.OperationalError:
            if not connection.broken:
                raise
        finally:
            connection.close()

    def _transact(self, connection: Connection, first_key: int, dice: random.Random) -> None:
        number = next(self._numbers)
        connection.execute(f"BEGIN; INSERT INTO commits VALUES ({number})")
        for _ in range(dice.randint(1, 3)):
            span = dice.choice([0, 0, 10, 200, 1000, 4000])
            low = first_key + dice.randrange(KEYS_PER_WRITER - span)
            keys = f"BETWEEN {low} AND {low + span}"
            change = dice.choice(
                [
                    f"""INSERT INTO {{0}}
                        SELECT g, g % 50, repeat(md5(g || '{number}'), 1 + 400 * (g % 500 = 0)::int)
                        FROM generate_series({low}, {low + span}) g
                        WHERE g NOT IN (SELECT id FROM {{0}} WHERE id {keys})""",
                    f"UPDATE {{0}} SET k = k + 1 WHERE id {keys}",
                    f"DELETE FROM {{0}} WHERE id {keys} AND id % {dice.choice([1, 2, 9])} = 0",
                ]
            )
            end = "ROLLBACK TO s" if dice.random() < 0.1 else "RELEASE s"
            connection.execute(f"SAVEPOINT s; {change.format('ours')}; {change.format('oracle')}; {end}")
        if dice.random() < 0.1:
            connection.execute("ROLLBACK")
            return
        self.in_doubt.add(number)
        connection.execute("COMMIT")
        self.acknowledged.add(number)
