"""Every kernel, on every pairing of awkward values, gives heap's results and errors."""

import itertools
import os
from random import Random

import pytest
from majors import needs_icu
from random_sql.forms import FORMS, HOST_FORMS, SLOT, spellings
from random_sql.oracle import errors_by_pattern, excluding
from random_sql.values import SETUP, TYPES, quoted

SIDE = 36
FORMS_PER_QUERY = 24


def load(twins, awkwardness, declared=None):
    """Each type has two columns, which hold every pair of its values, and a NULL."""
    random, definitions, pools = Random(1), ["k int"], []
    for name, type_ in TYPES.items():
        awkward = type_.awkward if awkwardness else []
        pools.append([None, *awkward, *(type_.value(random, 0) for _ in range(SIDE))][:SIDE])
        definitions += [f"{name}_{n} {(declared or {}).get(name, [type_.sql] * 2)[n]}" for n in (0, 1)]
    rows = []
    for k, sides in enumerate(itertools.product(range(SIDE), repeat=2)):
        rows.append(f"({k}, {', '.join(quoted(pool[side]) for pool in pools for side in sides)})")
    twins.run(
        SETUP,
        "SET enable_sort = off",
        "SET pgcolumnar.scan_setup_cost = 0",
        f"CREATE TABLE pair ({', '.join(definitions)})",
        f"INSERT INTO pair VALUES {', '.join(rows)}",
    )


def on_columns(form):
    sides = itertools.cycle([0, 1])
    return SLOT.sub(lambda slot: f"t.{slot[1]}_{next(sides)}", form)


def query(expressions, condition):
    """Grouping by the row's own number shows each value just as the engine computed it."""
    keys = ", ".join(f"({expression})" for expression in expressions)
    return f"SELECT t.k, {keys} FROM pair t WHERE {condition} GROUP BY t.k, {keys}"


def check(twins, forms, native=True):
    expressions = [on_columns(spelling) for form in forms for spelling in spellings(form)]
    for start in range(0, len(expressions), FORMS_PER_QUERY):
        check_together(twins, expressions[start : start + FORMS_PER_QUERY], native)


def check_together(twins, expressions, native):
    try:
        twins.run(sql := query(expressions, "true"))
    except AssertionError:
        if len(expressions) > 1:
            for expression in expressions:
                check_together(twins, [expression], native)
            return
        errors = errors_by_pattern(twins, "pair", expressions)
        twins.run(sql := query(expressions, excluding(errors)))
        for error, rows in itertools.islice(errors.items(), 4):
            twins.fails(query(expressions, f"t.k = {min(rows)}"), error)
    plan = twins.plan(sql)
    assert plan.startswith("Custom Scan"), plan
    assert ("runs in PostgreSQL" not in plan) == native, plan


def groupable(name):
    return FORMS[name] if name != "jsonb" else [f"({form}) ->> 0" for form in FORMS[name]]


@pytest.fixture(scope="module")
def pairs(module_twins):
    load(module_twins, awkwardness=1)
    module_twins.run("SET timezone = 'America/New_York'")
    return module_twins


@pytest.mark.parametrize("name", TYPES)
def test_kernels_on_awkward_values(pairs, name):
    check(pairs, groupable(name))


def test_expressions_without_kernels(pairs):
    for form in itertools.chain(*HOST_FORMS.values()):
        check(pairs, [form], native="now()" in form)


def forms_of(*names):
    return [form for name in TYPES for form in groupable(name) if any(f"{{{n}}}" in form for n in names)]


@pytest.mark.parametrize("declared", [["numeric(12, 2)", "numeric(18, 5)"], ["numeric", "numeric"]])
def test_numerics_as_scaled_words(twins, declared):
    load(twins, awkwardness=0, declared={"numeric": declared})
    check(twins, forms_of("numeric"))


@pytest.mark.parametrize("collation", ["C", pytest.param("tr-x-icu", marks=needs_icu)])
def test_text_under_other_collations(twins, collation):
    load(twins, awkwardness=1, declared={"text": [f'text COLLATE "{collation}"'] * 2})
    by_collation = ("lower", "greatest", "<=", "ILIKE", "BETWEEN")
    check(twins, [form for form in forms_of("text") if any(word in form for word in by_collation)])


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Apia"])
def test_other_time_zones(twins, zone):
    load(twins, awkwardness=1)
    twins.run(f"SET timezone = '{zone}'")
    check(twins, [form for form in forms_of("timestamptz") + FORMS["timestamptz"] if "CASE" not in form])


def random_pattern(random, depth=0):
    atoms = [
        "a",
        "a",
        "b",
        "b",
        "/",
        "é",
        ".",
        "[ab]",
        "[^/]",
        "[^a]",
        r"\w",
        "(?:ab)",
        "(?:a|ab)",
        "(?:b/|aa)",
    ]
    parts = []
    for _ in range(random.randint(1, 4 - depth)):
        if depth < 2 and random.random() < 0.35:
            parts.append(f"({random_pattern(random, depth + 1)}){random.choice(['', '', '', '?'])}")
        else:
            parts.append(
                random.choice(atoms) + random.choice(["", "", "?", "?", "*", "*", "+", "{2}", "{1,2}"])
            )
    return (
        random.choice(["", "", "^"] * (depth == 0) or [""]) + "".join(parts) + "$" * (random.random() < 0.1)
    )


def test_random_regular_expressions(twins):
    random = Random(os.environ.get("RANDOM_SEEDS", 0))
    texts = {"".join(random.choices("aaabb/é", k=random.randrange(8))) for _ in range(500)}
    twins.run(
        "SET enable_sort = off; SET pgcolumnar.scan_setup_cost = 0",
        f"CREATE TABLE pair AS SELECT unnest(ARRAY[{', '.join(map(quoted, sorted(texts)))}]) AS k",
    )
    native_count = 0
    for _ in range(pattern_count := 4_000 if "RANDOM_SEEDS" in os.environ else 400):
        pattern = random_pattern(random)
        replace = rf"regexp_replace(k, '{pattern}', '<\1|\2|\3|\&>', 'g')"
        twins.run(query([replace, f"substring(k FROM '{pattern}')", f"k ~ '{pattern}'"], "true"))
        plan = twins.plan(query([replace], "true"))
        native_count += "ColumnarAggregate" in plan and "runs in PostgreSQL" not in plan
    assert native_count > pattern_count / 4
