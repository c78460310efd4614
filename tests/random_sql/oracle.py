"""Comparison with heap where some rows raise errors."""

from collections import defaultdict

from harness.twins import Twins


def errors_by_pattern(twins: Twins, source: str, expressions: list[str]) -> dict[str, set[int]]:
    """Each error that an expression over `t` raises for a row of heap's `source`, with those rows' `k`."""
    attempts = "".join(
        f"""BEGIN PERFORM {expression};
            EXCEPTION WHEN OTHERS THEN
            failed := t.k; error := SQLSTATE || ': ' || SQLERRM; RETURN NEXT; END;"""
        for expression in expressions
    )
    # A custom plan would evaluate the arms of CASE that the row does not reach.
    twins.heap.execute(f"""
        CREATE OR REPLACE FUNCTION pg_temp.attempt(OUT failed int, OUT error text) RETURNS SETOF record
        LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS
        $body$ DECLARE t {source}; BEGIN FOR t IN TABLE {source} LOOP {attempts} END LOOP; END $body$""")
    errors = defaultdict(set)
    for k, error in twins.heap.execute("SELECT * FROM pg_temp.attempt()"):
        errors[error].add(k)
    return errors


def excluding(errors: dict[str, set[int]]) -> str:
    """A condition that leaves out the rows with errors, and that any plan tests before costlier ones."""
    failed = sorted(set().union(*errors.values()))
    return f"t.k <> ALL ('{{{','.join(map(str, failed))}}}')" if failed else "true"
