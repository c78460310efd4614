"""Each script in cases/ must print the same through psql on both access methods."""

from pathlib import Path

import pytest

from harness.twins import METHODS

CASES = sorted(Path(__file__).with_name("cases").glob("*.sql"))


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_case(twins, case):
    script = case.read_text()
    outputs = []
    for method in METHODS:
        options = (
            f"--dbname={method} --no-psqlrc --no-align --echo-all --set=VERBOSITY=terse --pset=null=(null)"
        )
        # Older majors lack this spelling.
        named = script.replace("SET ACCESS METHOD DEFAULT", f"SET ACCESS METHOD {method}")
        output = twins.cluster.run(
            "psql", *options.split(), stdin=f"SET search_path = {twins.schema};\n{named}"
        )
        outputs.append([line for line in output.splitlines() if "SET ACCESS METHOD" not in line])
    assert outputs[1] == outputs[0]
