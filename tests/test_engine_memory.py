"""How much memory joins and scans take, as the kernel counts it."""

import re
from pathlib import Path

import pytest
from native import run_native, steps

BUDGET_MB = 16
# A thread's stored stripe and batches are outside the budget, as is what `malloc` keeps for it.
HELPER_MB = 6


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


def analyze(session, sql, kind):
    """The query's first step of this kind, and the most private megabytes that it adds to a new session."""
    assert steps(session, sql, kind)
    before = megabytes(session.columnar)
    step = steps(session, sql, kind, "ANALYZE")[0]
    after = megabytes(session.columnar)
    return step, after["VmHWM"] - after["RssShmem"] - after["RssFile"] - before["RssAnon"]


@pytest.mark.parametrize("threads", [1, 3])
def test_spilling_keeps_to_the_budget(documents, threads):
    session = documents.connect()
    session.run(f"SET pgcolumnar.max_memory = '{BUDGET_MB}MB'; SET pgcolumnar.max_threads = {threads}")
    sql = "SELECT count(*), sum(a.id + b.id) FROM documents a JOIN documents b USING (body)"
    join, peak = analyze(session, sql, "join")
    assert join["Partitions"] > 1
    # The rest is for the stripe as it is stored, and for the freed blocks that the allocator keeps.
    assert peak < 2 * BUDGET_MB + (threads - 1) * HELPER_MB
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


def test_filtering_ahead_does_not_keep_the_filtered_column(twins):
    twins.run(
        "SET pgcolumnar.stripe_row_limit = 1000",
        """CREATE TABLE notes AS SELECT i AS id, (i % 1000 = 0)::text ||
            (SELECT string_agg(md5(i || ' ' || j), '') FROM generate_series(1, 30) j) AS body
        FROM generate_series(1, 64000) i""",
    )
    session = twins.connect()
    session.run("SET pgcolumnar.max_threads = 1; SET max_parallel_workers_per_gather = 0")
    sql = "SELECT id FROM notes WHERE body LIKE '%ru%'"
    # One stripe's text is half a megabyte as it is stored, and 32 are filtered at a time.
    assert analyze(session, sql, "scan")[1] < 8
    assert len(run_native(session, "scan", sql)) == 64
