"""A hash join takes the memory that is free, and keeps to it when it spills."""

import re
from pathlib import Path

import pytest
from native import run_native, steps

BUDGET_MB = 16


@pytest.fixture(scope="module")
def documents(module_twins):
    """One stripe that is several times the budget once decoded, with a few NULLs and repeats."""
    module_twins.run(
        """CREATE TABLE documents AS SELECT i AS id, CASE WHEN i % 9999 = 0 THEN '' WHEN i % 50 <> 0 THEN
            repeat(md5((CASE WHEN i % 97 = 0 THEN i / 2 ELSE i END)::text), 20) END AS body
        FROM generate_series(1, 100000) i""",
        "ANALYZE documents",
    )
    return module_twins


def megabytes(connection):
    status = Path(f"/proc/{connection.info.backend_pid}/status").read_text()
    return {name: int(size) / 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}


@pytest.mark.parametrize("threads", [1, 3])
def test_spilling_keeps_to_the_budget(documents, threads):
    session = documents.connect()
    session.run(f"SET pgcolumnar.max_memory = '{BUDGET_MB}MB'; SET pgcolumnar.max_threads = {threads}")
    sql = "SELECT count(*), sum(a.id + b.id) FROM documents a JOIN documents b USING (body)"
    assert steps(session, sql, "join")
    before = megabytes(session.columnar)
    assert steps(session, sql, "join", "ANALYZE")[0]["Partitions"] > 1
    after = megabytes(session.columnar)
    peak = after["VmHWM"] - after["RssShmem"] - after["RssFile"] - before["RssAnon"]
    # The rest is for the stripe as it is stored, and for the freed blocks that the allocator keeps.
    assert peak < 2 * BUDGET_MB
    run_native(session, "join", sql)


def test_a_build_side_that_outgrows_its_estimate_takes_more_memory(documents):
    session = documents.connect()
    session.run(
        "SET work_mem = '64kB'; SET pgcolumnar.max_memory = '1GB'",
        "CREATE FUNCTION ids() RETURNS SETOF int ROWS 500 STABLE LANGUAGE plpgsql AS"
        " 'BEGIN RETURN QUERY SELECT generate_series(1, 200000); END'",
    )
    sql = "SELECT count(*) FROM documents JOIN ids() wanted ON id = wanted"
    run_native(session, "join", sql)
    assert "Partitions" not in steps(session, sql, "join", "ANALYZE")[0]
