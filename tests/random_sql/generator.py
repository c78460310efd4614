"""A random table, and random queries on it.

The table repeats the rows of a small one, `pattern`, and its column `k` tells which. That is what lets heap
say cheaply which rows raise which errors.
"""

from dataclasses import dataclass, field
from random import Random

from .forms import CHOICE, COMPARABLE, FORMS, HOST_FORMS, INTEGERS, SLOT
from .values import TYPES, ZONES, quoted

SWITCHES = ["qual_pushdown", "bloom_filter", "vectorization", "compressed_execution", "late_materialization"]
EXTREMES = [name for name in COMPARABLE if name not in ("bool", "bytea", "uuid")]


def random_settings(random: Random) -> str:
    choices = {f"pgcolumnar.enable_{name}": "off" if random.random() < 0.08 else "on" for name in SWITCHES}
    choices["pgcolumnar.scan_setup_cost"] = "0"
    choices["pgcolumnar.max_threads"] = random.choice(["1", "0", "4"])
    choices["pgcolumnar.max_memory"] = random.choice(["0", "0", "64kB"])
    choices["work_mem"] = random.choice(["64kB", "4MB"])
    choices["timezone"] = random.choice(ZONES)
    return "; ".join(f"SET {name} = '{value}'" for name, value in choices.items())


@dataclass
class Query:
    # `{rows}` stands for a condition that chooses among the table's rows.
    sql: str
    # The expressions that are evaluated for single rows.
    parts: list[str] = field(default_factory=list)


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.columns: dict[str, list[str]] = {name: [] for name in TYPES}
        self.parts: list[str] = []

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def tables(self) -> list[str]:
        """Statements that create and fill `pattern` and `sample`."""
        random, pattern_count = self.random, self.random.choice([12, 150, 1500])
        definitions, columns = ["k int"], [[str(k) for k in range(pattern_count)]]
        for name, type_ in TYPES.items():
            for number in range(random.randint(1, 2)):
                declared = random.choice([type_.sql, *type_.variants])
                self.columns[name].append(f"t.{name}_{number}")
                definitions.append(f"{name}_{number} {declared}")
                columns.append(self.column_values(name, declared, pattern_count))
        rows = ", ".join(f"({', '.join(row)})" for row in zip(*columns, strict=True))
        layout = f"(id int, {', '.join(definitions)})"
        statements = [f"CREATE TABLE pattern ({', '.join(definitions)}) USING heap"]
        statements += [f"INSERT INTO pattern VALUES {rows}"]
        if self.chance(0.25):
            statements += [
                f"CREATE TABLE sample {layout} PARTITION BY RANGE (id)",
                "CREATE TABLE early PARTITION OF sample FOR VALUES FROM (0) TO (2500)",
                "CREATE TABLE middle PARTITION OF sample FOR VALUES FROM (2500) TO (2600) USING heap",
                "CREATE TABLE late PARTITION OF sample DEFAULT",
            ]
        else:
            statements += [f"CREATE TABLE sample {layout}"]
        statements += [f"SET pgcolumnar.stripe_row_limit = {random.choice([3000, 150000])}"]
        statements += [f"SET pgcolumnar.chunk_group_row_limit = {random.choice([1000, 1500, 3000])}"]
        start = 0
        for size in random.choices([1, 70, 2500, 9000, 30000], [4, 4, 12, 4, 1], k=random.randint(1, 3)):
            choice = random.choice(["id", "id / 50", "id / 2000", "id::int8 * id"])
            statements.append(f"""
                INSERT INTO sample SELECT id, pattern.* FROM generate_series({start}, {start + size - 1}) id
                JOIN pattern ON k = {choice} % {pattern_count} ORDER BY id""")
            start += size
        if self.chance(0.3):
            statements += ["DELETE FROM sample WHERE k % 5 = 1 OR id BETWEEN 900 AND 2100"]
            statements += ["UPDATE sample SET id = id + 100000 WHERE id % 97 = 0"]
        return statements + random.choice([[], ["ANALYZE sample"], ["VACUUM ANALYZE sample"]])

    def column_values(self, name: str, declared: str, count: int) -> list[str]:
        awkwardness, nulls = self.random.choice([0, 0, 0.05, 0.6]), self.random.choice([0, 0, 0.1, 0.9])
        values = [TYPES[name].value(self.random, awkwardness) for _ in range(count)]
        if name == "numeric" and declared != "numeric":
            values = [value if not abs(float(value)) > 99999 else "99999.995" for value in values]
        if self.chance(0.2):
            values.sort()
        return [quoted(None if self.chance(nulls) else value) for value in values]

    def settings(self) -> str:
        return random_settings(self.random)

    def literal(self, name: str) -> str:
        value = None if self.chance(0.02) else TYPES[name].value(self.random, 0.3)
        return f"⟦{quoted(value)}::{TYPES[name].sql}⟧"

    def expression(self, name: str, depth: int) -> str:
        """Literals are marked with ⟦ ⟧, since they may become parameters."""
        if depth <= 0 or self.chance(0.15):
            return self.random.choice(self.columns[name])
        forms = HOST_FORMS[name] if name in HOST_FORMS and self.chance(0.06) else FORMS[name]
        form = CHOICE.sub(lambda choice: self.random.choice(choice[1].split("¦")), self.random.choice(forms))
        slots = [slot.start() for slot in SLOT.finditer(form)]
        variable = self.random.choice(slots[:1] if form.startswith("CASE") else slots)

        def fill(slot):
            is_literal = slot.start() != variable and self.chance(0.35)
            return self.literal(slot[1]) if is_literal else self.expression(slot[1], depth - 1)

        return f"({SLOT.sub(fill, form)})"

    def part(self, name: str) -> str:
        self.parts.append(self.expression(name, self.random.choice([0, 0, 1, 1, 2, 3])))
        return self.parts[-1]

    def condition(self) -> str:
        name = self.random.choice(COMPARABLE)
        column, operator = self.random.choice(self.columns[name]), self.random.choice(["=", "<>", "<", ">="])
        return self.random.choice(
            [
                lambda: self.part("bool"),
                lambda: f"{column} {operator} {self.literal(name)}",
                lambda: f"{column} IN ({self.literal(name)}, {self.literal(name)}, {self.literal(name)})",
                lambda: f"t.id {operator} ⟦{self.random.randrange(4000)}⟧",
                lambda: f"({self.condition()} OR {self.condition()})",
            ]
        )()

    def aggregate(self) -> tuple[str, str]:
        """A call, and how to make its result canonical."""
        random = self.random
        name = random.choice(COMPARABLE)
        match random.randrange(12):
            case 0:
                call, canonical = random.choice(["count(*)", "count(*)", "count(DISTINCT t.id / 2)"]), "{}"
            case 1 | 2:
                call, canonical = f"count({random.choice(['', 'DISTINCT '])}{self.part(name)})", "{}"
            case 3 | 4:
                name = random.choice(EXTREMES)
                call, canonical = f"{random.choice(['min', 'max'])}({self.part(name)})", TYPES[name].canonical
            case 5 | 6:
                function = random.choice(["sum", "sum", "avg", "var_pop", "stddev_samp"])
                call, canonical = f"{function}({self.part(random.choice([*INTEGERS, 'numeric']))})", "{}"
            case 7:
                # These sums are exact, so their order does not matter.
                call, canonical = f"{random.choice(['sum', 'avg'])}({self.part('int2')}::float8 / 4)", "{}"
            case 8:
                function = random.choice(["bool_and", "bool_or"])
                call = random.choice(
                    [f"{function}({self.part('bool')})", f"sum(DISTINCT {self.part('int4')})"]
                )
                canonical = "{}"
            case 9:
                function = random.choice(["percentile_disc(0.6)", "percentile_disc(0)", "mode()"])
                call = f"{function} WITHIN GROUP (ORDER BY {self.part(name)}{self.direction()})"
                canonical = TYPES[name].canonical
            case 10:
                calls = [
                    lambda: f"array_agg(DISTINCT {self.part('int4')})",
                    lambda: f"md5(string_agg({self.part('text')}, ',' ORDER BY t.id))",
                    lambda: f"bit_{random.choice(['or', 'and'])}({self.part(random.choice(INTEGERS))})",
                    lambda: f"count(DISTINCT ({self.part(name)}, {self.part(random.choice(COMPARABLE))}))",
                ]
                call, canonical = random.choice(calls)(), "{}"
            case _:
                function = random.choice(["percentile_disc", "percentile_cont"])
                call, canonical = f"{function}(0.3) WITHIN GROUP (ORDER BY {self.part('int4')})", "{}"
        return call + (f" FILTER (WHERE {self.condition()})" if self.chance(0.2) else ""), canonical

    def direction(self) -> str:
        return self.random.choice(["", " DESC", " NULLS FIRST", " DESC NULLS LAST"])

    def limit(self) -> str:
        return f" LIMIT {self.random.choice([1, 7, 300])} OFFSET {self.random.choice([0, 0, 5, 1100])}"

    def query(self) -> Query:
        random, self.parts = self.random, []
        conditions = "".join(f" AND {self.condition()}" for _ in range(random.choice([0, 0, 1, 1, 2])))
        source = f"FROM sample t WHERE {{rows}}{conditions}"
        shape = random.choice(["rows", "top", "first", "distinct", "total", "groups", "groups", "groups"])
        if shape == "first":
            key, order = (self.part(name) for name in random.sample(COMPARABLE, 2))
            rows = f"SELECT t.id, {key} AS k, {order} AS o {source}"
            order = f"o{self.direction()}, id"
            ranked = f"SELECT id, row_number() OVER (PARTITION BY k ORDER BY {order}) n FROM ({rows}) r"
            forms = [
                f"SELECT DISTINCT ON (k) id FROM ({rows}) r ORDER BY k, {order}",
                f"SELECT * FROM ({ranked}) q WHERE n <= 3",
            ]
            return Query(random.choice(forms), self.parts)
        if shape in ("rows", "top"):
            outputs = ", ".join(self.part(name) for name in random.sample(list(TYPES), 2))
            sql = f"SELECT t.id, {outputs} {source}"
            if shape == "top":
                keys = [self.part(name) + self.direction() for name in random.sample(COMPARABLE, 2)]
                sql += f" ORDER BY {', '.join([*keys[: random.randrange(3)], 't.id'])}{self.limit()}"
            return Query(sql, self.parts)
        names = [] if shape == "total" else random.sample(COMPARABLE, random.choice([1, 1, 2, 3]))
        outputs = [(self.part(name), TYPES[name].canonical) for name in names]
        if names and self.chance(0.2):
            # Many groups, which spill under a small budget.
            outputs[0] = (random.choice(["t.id", "t.id % 3001", "t.id::text", "t.id / 3.0"]), "{}")
        outputs += [self.aggregate() for _ in range(0 if shape == "distinct" else random.randint(1, 3))]
        selected = ", ".join(f"{output} AS c{n}" for n, (output, _) in enumerate(outputs))
        sql = f"SELECT {'DISTINCT ' * (shape == 'distinct')}{selected} {source}"
        keys = ", ".join(f"c{n}" for n in range(len(names)))
        if shape == "groups":
            sql += " GROUP BY " + random.choice(["{}"] * 6 + ["ROLLUP ({})", "CUBE ({})"]).format(keys)
            sql += " HAVING count(*) > 2" * self.chance(0.2)
        if names and self.chance(0.4):
            order = random.sample(range(len(outputs)), len(outputs))
            sql += f" ORDER BY {', '.join(f'c{n}{self.direction()}' for n in order)}{self.limit()}"
        shown = ", ".join(canonical.format(f"c{n}") for n, (_, canonical) in enumerate(outputs))
        if shape == "groups" and self.chance(0.1):
            shown = "count(*), count(DISTINCT c0)"
        return Query(f"SELECT {shown} FROM ({sql}) q", self.parts)
