"""Several sessions take turns at random writes, savepoints, DDL and queries, on heap and on pgcolumnar.

SEEDS=100-200 runs other seeds. A failure prints the statements that led to it.
"""

import os
import random

import pytest
from majors import since
from psycopg.pq import TransactionStatus

from harness.tables import SMALL_STRIPES, check_tables
from harness.twins import Twins

FIRST_SEED, LAST_SEED = map(int, os.environ.get("SEEDS", "1-6").split("-"))
STEPS = 600
KEYS = 8000
# A lock timeout stands in for each wait, so that the sessions run in a fixed order.
SETTINGS = SMALL_STRIPES | {"lock_timeout": "1ms", "client_min_messages": "error"}
CONFLICTS = {"55P03", "40001", "23505"}


def condition(dice):
    low = dice.randrange(KEYS)
    return dice.choice(
        [
            f"id = {low}",
            f"id BETWEEN {low} AND {low + dice.choice([3, 40, 600, 2500])}",
            f"id > {low} AND k = {dice.randrange(20)}",
            f"id % 97 = {low % 97}",
            f"v LIKE 'v{low % 90}%'",
            f"v IS NULL AND id < {low}",
        ]
    )


def write(dice):
    low, salt = dice.randrange(KEYS), dice.randrange(100)
    rows = f"""SELECT g, (g + {salt}) % 20, CASE WHEN g % 11 > 0 THEN 'v' || g * {salt} END, g * 0.5
               FROM generate_series({low}, {low + dice.choice([0, 5, 200, 600, 1200, 2600])}) g"""
    insert = f"INSERT INTO t (id, k, v, n) {rows}"
    return dice.choice(
        [
            f"{insert} WHERE g NOT IN (SELECT id FROM t)",
            f"{insert} WHERE g NOT IN (SELECT id FROM t)",
            f"{insert} ON CONFLICT DO NOTHING",
            f"{insert} ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
            f"UPDATE t SET k = (k + 1) % 20, n = n + 1 WHERE {condition(dice)} RETURNING id, n",
            f"UPDATE t SET v = v || repeat('x', 1 + 9000 * (id % 200 = 0)::int) WHERE {condition(dice)}",
            f"UPDATE t SET id = -id - 1 WHERE id >= 0 AND {condition(dice)}",
            f"DELETE FROM t WHERE {condition(dice)} RETURNING id",
            f"DELETE FROM t WHERE id < 0 OR {condition(dice)}",
            *since(
                15,
                f"""MERGE INTO t USING ({rows}) s (id, k) ON s.id = t.id WHEN MATCHED AND t.k < 5 THEN DELETE
                WHEN MATCHED THEN UPDATE SET k = s.k
                WHEN NOT MATCHED THEN INSERT (id, k) VALUES (s.id, s.k)""",
            ),
        ]
    )


def read(dice):
    strength = dice.choice(["KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE"])
    return dice.choice(
        [
            f"SELECT * FROM t WHERE {condition(dice)}",
            f"SELECT id FROM t WHERE {condition(dice)} FOR {strength} {dice.choice(['', 'SKIP LOCKED'])}",
            f"SELECT id, n FROM t WHERE {condition(dice)} ORDER BY n DESC, id LIMIT 7",
            "SELECT k, count(*), count(v), sum(n), min(id), max(v) FROM t GROUP BY k",
            "SELECT count(*), sum(hashtext(t::text)) FROM t",
        ]
    )


def maintenance(dice, alone):
    # Truncation retries for seconds while others hold locks.
    vacuum = f"VACUUM (TRUNCATE {alone}, FREEZE {dice.random() < 0.5}) t"
    ddl = [
        f"ALTER TABLE t ADD IF NOT EXISTS extra text DEFAULT 'd{dice.randrange(9)}'",
        "ALTER TABLE t DROP IF EXISTS extra",
        f"ALTER TABLE t ALTER k TYPE {dice.choice(['int', 'bigint'])}",
        "CREATE INDEX IF NOT EXISTS by_k ON t (k)",
        "DROP INDEX IF EXISTS by_k",
        "REINDEX TABLE t",
        "VACUUM FULL t",
        "CLUSTER t USING t_pkey",
        "ANALYZE t",
        "TRUNCATE t",
    ]
    return dice.choice(ddl) if alone and dice.random() < 0.7 else vacuum


def next_statement(dice, status, alone):
    if status == TransactionStatus.INERROR:
        return dice.choice(["ROLLBACK", "ROLLBACK TO s"])
    if status == TransactionStatus.IDLE:
        # Touching the table keeps rewrites, which hide rows from older snapshots, from coming in between.
        level = dice.choice(["READ COMMITTED", "REPEATABLE READ"])
        special = [f"BEGIN ISOLATION LEVEL {level}; SELECT FROM t LIMIT 0", maintenance(dice, alone)]
    else:
        cursor = f"CLOSE ALL; DECLARE c CURSOR FOR SELECT * FROM t WHERE {condition(dice)}"
        special = ["COMMIT", "COMMIT", "ROLLBACK", "SAVEPOINT s", "SAVEPOINT s; SAVEPOINT s", cursor]
        special += [dice.choice(["ROLLBACK TO s", "RELEASE s", "FETCH ALL c", "COMMIT"])]
    setting = (
        f"SET {dice.choice(['enable_seqscan', 'pgcolumnar.enable_custom_scan'])} = {dice.random() < 0.7}"
    )
    return dice.choices([write(dice), read(dice), dice.choice(special), setting], [8, 5, 8, 1])[0]


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_random_workload(cluster, seed):
    dice, changes = random.Random(seed), 0
    with Twins.in_new_schema(cluster, SETTINGS) as twins:
        twins.run("CREATE TABLE t (id int PRIMARY KEY, k int, v text, n numeric)")
        sessions = [twins.connect() for _ in range(3)]
        for _ in range(STEPS):
            number = dice.randrange(len(sessions))
            statuses = [session.heap.info.transaction_status for session in sessions]
            sql = next_statement(dice, statuses[number], set(statuses) == {TransactionStatus.IDLE})
            print(f"{'abc'[number]}> {' '.join(sql.split())};")
            sessions[number].interchangeable_errors = CONFLICTS
            outcome = sessions[number].compare(sql, ordered="ORDER BY" in sql)
            # Besides conflicts, only a missing savepoint or cursor is expected.
            assert not outcome.error or outcome.error[:5] in CONFLICTS | {"3B001", "34000"}, outcome.error
            changes += sum(int(tag.split()[-1]) for tag in outcome.tags if tag[:6] in ("UPDATE", "DELETE"))
        for session in sessions:
            session.run("COMMIT")
        check_tables(twins)
    assert changes > 1000
