"""Each way to lock or change a row against each other, with every way for the first to end."""

import itertools

import pytest

from harness.tables import check_tables, fill

ACTIONS = [
    "SELECT * FROM t WHERE id = {} FOR KEY SHARE",
    "SELECT * FROM t WHERE id = {} FOR SHARE",
    "SELECT * FROM t WHERE id = {} FOR NO KEY UPDATE",
    "SELECT * FROM t WHERE id = {} FOR UPDATE",
    "UPDATE t SET n = n + 1 WHERE id = {} RETURNING *",
    "UPDATE t SET id = -id WHERE id = {} RETURNING *",
    "DELETE FROM t WHERE id = {} RETURNING *",
]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_every_pair(twins, layout, isolation):
    twins.run("CREATE TABLE t (id int PRIMARY KEY, n int)")
    fill(twins, layout, "t", 1000, "g, 0")
    other, bystander, waits = twins.connect(), twins.connect(), 0
    cases = itertools.product(ACTIONS, ACTIONS, ["COMMIT", "ROLLBACK"])
    for row, (first, second, end) in enumerate(cases, 600):
        twins.run("BEGIN", first.format(row))
        if second.startswith("SELECT"):
            bystander.compare(f"{second.format(row)} NOWAIT")
            bystander.run(f"{second.format(row)} SKIP LOCKED")
        other.run(f"BEGIN ISOLATION LEVEL {isolation}")
        waits += other.start(second.format(row))
        twins.run(end)
        other.finish()
        # What the second holds now, on whichever version of the row is the newest.
        for probe in ACTIONS[:4]:
            bystander.run(f"{probe.format(row)} SKIP LOCKED")
        other.run("COMMIT")
    assert waits == 2 * 41
    check_tables(twins)
