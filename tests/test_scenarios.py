"""Runs each scenario in scenarios/ on the twins, once for each place where rows can be stored.

A scenario starts at a line `-- # its name`, with the table t that the fixture below makes. A statement ends
with a semicolon at the end of a line, and must succeed, unless a comment there says otherwise:

    b> UPDATE t SET k = 1;  -- waits
    COMMIT;
    b> RESUME;  -- fails: 40001

`b>` picks a session other than the first, and RESUME takes the outcome of its waiting statement.
{database} stands for heap on one side and pgcolumnar on the other. At the end, all tables are compared.
A name that ends with `(since 15)` is skipped on earlier majors.
"""

import re
from collections import defaultdict
from pathlib import Path

import pytest
from majors import needs

from harness.tables import SMALL_STRIPES, check_tables, fill
from harness.twins import Twins

STEP = re.compile(
    r"\s*(?:--.*\n\s*)*(?:(\w)> )?((?:\$\$[\s\S]*?\$\$|[\s\S])*?);(?:  -- (waits|fails: .*))?\n"
)


def scenarios():
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.sql")):
        parts = re.split(r"(?m)^-- # (.*)\n", path.read_text())
        for name, script in zip(parts[1::2], parts[2::2], strict=True):
            assert not STEP.sub("", script).strip(), f"cannot parse {name}"
            marks = [needs(int(major)) for major in re.findall(r"\(since (\d+)\)$", name)]
            yield pytest.param(STEP.findall(script), id=f"{path.stem}:{name.replace(' ', '_')}", marks=marks)


@pytest.fixture
def twins(cluster, layout):
    with Twins.in_new_schema(cluster, SMALL_STRIPES | {"statement_timeout": "30s"}) as twins:
        twins.run("CREATE TABLE t (id int, k int, v text, n numeric)")
        fill(twins, layout, "t", 3000, "g, g % 10, CASE WHEN g % 7 > 0 THEN 'v' || g END, g * 0.25")
        yield twins


@pytest.mark.parametrize("steps", list(scenarios()))
def test_scenario(twins, steps):
    sessions = defaultdict(twins.connect)
    for name, sql, expectation in steps:
        session = sessions[name]
        if expectation == "waits":
            waits = session.is_waiting() if sql == "RESUME" else session.start(sql)
            assert waits, f"{sql}\nheap does not wait"
            continue
        assert sql == "RESUME" or not session.start(sql), f"{sql}\nheap waits too"
        error = session.finish().error
        if expectation:
            assert error and expectation.removeprefix("fails: ") in error, f"{sql}\nheap gave {error}"
        else:
            assert error is None, f"{sql}\nfailed on heap too: {error}"
    check_tables(twins)
