"""Random schemas, awkward values and random queries give heap's rows and errors.

`RANDOM_SEEDS=first:end` runs other seeds than the usual few; a failure names the seed that replays it.
"""

import os
import re

import pytest
from random_sql.generator import Generator
from random_sql.joins import JoinGenerator
from random_sql.oracle import errors_by_pattern, excluding
from random_sql.values import SETUP

SEEDS = range(*map(int, os.environ.get("RANDOM_SEEDS", "0:6").split(":")))
QUERIES_PER_SEED = 60
LITERAL = re.compile("⟦(.*?)⟧", re.DOTALL)


def with_literals(sql):
    return LITERAL.sub(r"\1", sql)


def as_generic_plan(sql):
    literals = list(dict.fromkeys(LITERAL.findall(sql)))
    if not literals:
        return sql
    types = ", ".join(literal.rpartition("::")[2] if "::" in literal else "int" for literal in literals)
    body = LITERAL.sub(lambda literal: f"${literals.index(literal[1]) + 1}", sql)
    return f"""
        DEALLOCATE ALL; SET plan_cache_mode = force_generic_plan;
        PREPARE query({types}) AS {body}; EXECUTE query({", ".join(literals)})"""


def compare(twins, sql, errors):
    """Where rows raise different errors, any may come first."""
    try:
        twins.compare(sql)
    except AssertionError as difference:
        outcomes = re.search(r"\nheap: ((\w{5}): .*)\n(?s:.*?)ours: ((\w{5}): .*)", str(difference))
        if not outcomes:
            raise
        known = {error.partition("\n")[0] for error in errors}
        # A generic plan also evaluates parts that literals would have folded away, so `errors` may lack some.
        if not ({outcomes[1], outcomes[3]} <= known or "PREPARE" in sql and outcomes[2] == outcomes[4]):
            raise


@pytest.mark.parametrize("seed", SEEDS)
def test_random_queries(twins, seed):
    generator = Generator(seed)
    twins.run(SETUP, *generator.tables())
    for _ in range(QUERIES_PER_SEED):
        twins.run(generator.settings())
        query = generator.query()
        errors = errors_by_pattern(twins, "pattern", [with_literals(part) for part in query.parts])
        # A literal NULL folds parts away, so `errors` lacks theirs. A limit may or may not reach them.
        has_unknown_errors = "⟦NULL" in query.sql and " LIMIT " in query.sql
        prepare = as_generic_plan if generator.chance(0.3) and not has_unknown_errors else with_literals
        # The view keeps a plan from testing a cheaper condition before the one that guards it.
        guarded = query.sql.replace("{rows}", excluding(errors))
        if errors and " AND " in query.sql.partition("{rows}")[2][:5]:
            guarded = query.sql.replace("sample t WHERE {rows}", "safe t WHERE true")
            twins.run(f"""
                CREATE OR REPLACE VIEW safe WITH (security_barrier) AS
                SELECT * FROM sample t WHERE {excluding(errors)}""")
        compare(twins, prepare(guarded), {})
        # Which rows reach an expression is up to the plan, unless nothing else filters or limits them.
        if errors and not re.search(r"\{rows\} AND| LIMIT |HAVING|count\(DISTINCT c0", query.sql):
            compare(twins, prepare(query.sql.replace("{rows}", "true")), errors)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_joins(twins, seed):
    generator = JoinGenerator(seed)
    twins.run(*generator.tables())
    for _ in range(QUERIES_PER_SEED):
        twins.run(generator.settings())
        prepare = as_generic_plan if generator.chance(0.3) else with_literals
        twins.run(prepare(generator.query()))
