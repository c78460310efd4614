"""A few random tables with overlapping keys, and random joins and subqueries over them.

No expression here can fail, since which rows reach one is up to the plan.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from random import Random

from .generator import random_settings

# Each column's possible types, and its value for the whole number `n`.
COLUMNS = {
    "a": (["int2", "int4", "int8"], "n"),
    "b": (["int4", "int8"], "n * 1000003 - 70000000"),
    "t": (["text", "varchar(30)"], "repeat('é', n % 9) || n"),
    "c": (["char(5)", "char(8)", "varchar"], "n::text"),
    "m": (
        ["numeric", "numeric(9, 2)", "numeric(30, 6)"],
        "CASE n WHEN 2 THEN 'NaN' ELSE trim_scale(n / 4.0) END",
    ),
    "f": (["float8", "float8", "float4"], "CASE n WHEN 2 THEN 'NaN' ELSE n * (1 - id % 2 * 2)::float8 END"),
    "d": (["date"], "date '2020-01-01' + n"),
}
KEY_PAIRS = [(name, name) for name in [*COLUMNS, "a", "a", "id"]] + [("a", "id"), ("id", "a"), ("a", "m")]
MOST_ROWS = 40_000
# Heap reads the inner table for each outer row.
MOST_PAIRS = 600_000


@dataclass
class Relation:
    sql: str
    row_count: int
    # The most rows that share a value of a column other than `id`.
    multiplicity: int


class JoinGenerator:
    """Literals are marked with ⟦ ⟧, since they may become parameters."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.relations: list[Relation] = []
        self.aliases = (f"r{number}" for number in count())

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def settings(self) -> str:
        return f"{random_settings(self.random)}; SET geqo_threshold = {self.random.choice([2, 12, 12, 12])}"

    def tables(self) -> list[str]:
        sizes = [self.random.choice([2500, 9000]), 700, 150, self.random.choice([0, 1, 40])]
        statements = ["SET pgcolumnar.stripe_row_limit = 3000; SET pgcolumnar.chunk_group_row_limit = 1000"]
        return statements + [
            sql for number, size in enumerate(sizes) for sql in self.table(f"t{number}", size)
        ]

    def table(self, name: str, size: int) -> list[str]:
        random = self.random
        columns = ", ".join(f"{column} {random.choice(types)}" for column, (types, _) in COLUMNS.items())
        create = f"CREATE TABLE {name} (id int, v int, {columns})"
        statements = random.choice([[create]] * 3 + [[f"{create} USING heap"], [
            f"{create} PARTITION BY RANGE (id)",
            f"CREATE TABLE {name}_a PARTITION OF {name} FOR VALUES FROM (0) TO (20) USING heap",
            f"CREATE TABLE {name}_b PARTITION OF {name} FOR VALUES FROM (20) TO ({20 + size // 2 + 1})",
            f"CREATE TABLE {name}_c PARTITION OF {name} DEFAULT",
        ]])  # fmt: skip
        spread, skew = min(2000, max(1, size * random.choice([1, 3, 8]) // 4)), random.choice([0, 0, 0.3])
        keys = [1 if self.chance(skew) else random.randrange(spread) for _ in range(size)]
        if self.chance(0.3):
            keys.sort()
        nullable = (
            f"CASE WHEN (id + {index}) % {random.choice([2, 11, 99999])} <> 1 THEN {value} END"
            for index, (_, value) in enumerate(COLUMNS.values())
        )
        rows = f"""
            INSERT INTO {name} SELECT id, NULLIF(id * 7 % 23, 0), {", ".join(nullable)}
            FROM unnest('{{{",".join(map(str, keys))}}}'::int[]) WITH ORDINALITY AS keys (n, id)"""
        statements += [f"{rows} WHERE id <= {size - 30}", f"{rows} WHERE id > {size - 30}"]
        statements += [f"DELETE FROM {name} WHERE id % 7 = 3"] * self.chance(0.3)
        statements += [f"CREATE INDEX ON {name} (a)"] * self.chance(0.15)
        self.relations.append(Relation(name, size, max(Counter(keys).values(), default=1)))
        return statements + [f"ANALYZE {name}"] * self.chance(0.7)

    def number(self, end: int) -> str:
        return f"⟦{self.random.randrange(end)}⟧"

    def filter(self, alias: str) -> str:
        return self.random.choice(
            [
                f"{alias}.v < {self.number(25)}",
                f"{alias}.id % 5 = {self.number(5)}",
                f"{alias}.a BETWEEN {self.number(20)} AND {self.number(300)}",
                f"{alias}.t LIKE '%1%'",
                f"{alias}.a IS {self.random.choice(['', 'NOT'])} NULL",
                f"coalesce({alias}.v, 3) < 9",
                f"md5({alias}.t) < '9'",
                f"{self.number(9)} > 0",
            ]
        )

    def relation(self, most_rows: float = float("inf")) -> Relation:
        """A table, or a subquery with the same columns."""
        table = self.random.choice(
            [table for table in self.relations if table.row_count <= max(most_rows, 150)]
        )
        alias, columns = next(self.aliases), ", ".join(COLUMNS)
        source = f"FROM {table.sql} {alias} WHERE {self.filter(alias)}"
        # Over a constant, a column needs a placeholder below an outer join.
        subqueries = [
            f"SELECT id, coalesce(v, 1) AS v, {columns} {source}",
            f"""SELECT id, 4 AS v, {columns} {source} AND id % 2 = 0 UNION ALL SELECT * {source}
               AND id % 2 = 1""",
            f"SELECT id, count(v)::int AS v, {columns} {source} GROUP BY id, {columns}",
            f"SELECT * {source} ORDER BY id LIMIT 300",
            f"WITH kept AS MATERIALIZED (SELECT * {source}) TABLE kept",
        ]
        sql = f"({self.random.choice(subqueries)})" if self.chance(0.3) else table.sql
        return Relation(sql, table.row_count, table.multiplicity)

    def keys(self, left: str, right: str) -> str:
        if self.chance(0.05):
            mine, theirs = self.random.choice(KEY_PAIRS)
            return f"{left}.id = {right}.id AND {left}.{mine} IS NOT DISTINCT FROM {right}.{theirs}"
        pairs = self.random.sample(KEY_PAIRS, self.random.choice([1, 1, 1, 2]))
        return " AND ".join(f"{left}.{mine} = {right}.{theirs}" for mine, theirs in pairs)

    def match(self, left: str, right: str) -> str:
        """More conditions for a pair of rows, if any."""
        conditions = [f"{left}.v <> {right}.v", f"({left}.v < 9 OR {right}.id > {left}.a)"]
        conditions += [self.filter(left), self.filter(right), self.filter(right)]
        return "".join(
            f" AND {part}" for part in self.random.sample(conditions, self.random.choice([0, 0, 1, 2]))
        )

    def joins(self, most_rows: int, depth: int) -> tuple[str, list[str], int]:
        """A FROM clause, its aliases, and the most rows that it can have."""
        first, aliases = self.relation(most_rows), [next(self.aliases)]
        sql, row_count = f"{first.sql} {aliases[0]}", max(1, first.row_count)
        for _ in range(depth):
            other, left, right = self.relation(most_rows), self.random.choice(aliases), next(self.aliases)
            kind = self.random.choice(["", "", "", "LEFT", "LEFT", "RIGHT", "FULL"])
            keys, joined = self.keys(left, right), f"{other.sql} {right}"
            if row_count * other.multiplicity <= most_rows:
                row_count *= other.multiplicity
            else:
                keys = f"{left}.{self.random.choice(['id', 'a', 'v + 1'])} = {right}.id"
            aliases.append(right)
            if self.chance(0.2):
                aliases.append(nested := next(self.aliases))
                inner_kind = self.random.choice(["", "LEFT", "FULL"])
                joined = f"""({joined} {inner_kind} JOIN {self.relation(most_rows).sql} {nested}
                   ON {right}.a = {nested}.id)"""
            sql += f" {kind} JOIN {joined} ON {keys}{self.match(left, right)}"
            row_count += other.row_count
        return sql, aliases, row_count

    def subquery(self, outer: str, outer_rows: int) -> str:
        """A value that depends on a subquery. It is a condition, though perhaps NULL."""
        random = self.random
        source, aliases, _ = self.joins(
            MOST_PAIRS // outer_rows // 2, int(outer_rows < 999 and self.chance(0.3))
        )
        inner, (mine, theirs) = random.choice(aliases), random.choice(KEY_PAIRS)
        plain = f"FROM {source} WHERE {self.filter(inner)}"
        correlated = f"FROM {source} WHERE {self.keys(outer, inner)}{self.match(outer, inner)}"
        aggregate = random.choice(
            ["count(*)", "count({}.v) + 1", "0.5 * avg({}.v)", "coalesce(max({}.a), 7)", "sum({}.v % 5)"]
        ).format(inner)
        negation = random.choice(["", "NOT"])
        return random.choice(
            [
                f"{negation} EXISTS (SELECT {correlated})",
                f"{negation} EXISTS (SELECT {correlated})",
                f"""{outer}.{mine} {negation} IN
                   (SELECT {inner}.{theirs} {random.choice([plain, correlated])})""",
                f"""{outer}.{mine} {negation} IN (SELECT {inner}.{theirs} {plain}
                   AND {inner}.{theirs} IS NOT NULL)""",
                f"{outer}.v {negation} IN (SELECT count(*) {plain} GROUP BY {inner}.a)",
                f"({outer}.a, {outer}.v) {negation} IN (SELECT {inner}.a, {inner}.v {plain})",
                f"{outer}.v % 4 {random.choice(['=', '<', '>='])} (SELECT {aggregate} {correlated})",
                f"{outer}.v % 4 {random.choice(['=', '<', '>='])} (SELECT {aggregate} {correlated})",
                f"{outer}.v < (SELECT {aggregate} {plain})",
                f"""{outer}.{mine} >= (SELECT s.{theirs} FROM {self.relation(150).sql} s
                   WHERE s.id = {outer}.a)""",
                f"{outer}.id > (SELECT {inner}.id {correlated} ORDER BY 1 DESC LIMIT 1)",
            ]
        )

    def query(self) -> str:
        random = self.random
        subquery_count = random.choice([0, 0, 1, 1, 2])
        depth = random.choice([0, 0, 1, 2] if subquery_count else [1, 1, 2, 3, 4])
        source, aliases, row_count = self.joins(2500 if subquery_count else MOST_ROWS, depth)
        conditions = [self.filter(random.choice(aliases)) for _ in range(random.choice([0, 0, 1, 2]))]
        values = [f"{random.choice(aliases)}.{column}" for column in ["v", random.choice(["a", "t", "d"])]]
        if subquery_count and self.chance(0.3):
            outer, inner, table = random.choice(aliases), next(self.aliases), self.relation(150).sql
            join, end = random.choice(
                [(",", ""), ("LEFT JOIN", "ON true"), ("LEFT JOIN", "ON n > 1"), ("JOIN", "ON top > 3")]
            )
            source += f""" {join} LATERAL (SELECT count(*) AS n, max({inner}.v) AS top FROM {table} {inner}
                WHERE {self.keys(outer, inner)}{self.match(outer, inner)}) total {end}"""
            values += ["total.top", "total.n"]
        for _ in range(subquery_count):
            subquery = self.subquery(random.choice(aliases), row_count)
            if self.chance(0.3):
                values.append(random.choice(["({})", "CASE WHEN {} THEN 1 ELSE 2 END"]).format(subquery))
            else:
                form = random.choice(["{}"] * 4 + ["({} OR {})", "NOT ({} AND {})"])
                conditions.append(form.format(subquery, self.filter(random.choice(aliases))))
        if len(aliases) > 1 and self.chance(0.1):
            conditions.append(
                f"({aliases[0]}.v, {aliases[-1]}.v) IN (SELECT v, a FROM {self.relation(700).sql} s)"
            )
        source = f"FROM {source} WHERE {' AND '.join(conditions) or 'true'}"
        ids, listed = ", ".join(f"{alias}.id" for alias in aliases), ", ".join(values)
        shown = f"{random.choice(aliases)}.{random.choice(list(COLUMNS))}"
        counts = ", ".join(f"count(DISTINCT {value})" for value in values)
        return random.choice(
            [
                f"SELECT {ids}, {listed}, {shown} {source}",
                f"SELECT {listed}, {shown} {source} ORDER BY {values[1]} DESC, {ids} LIMIT 40",
                f"SELECT count(*), sum({aliases[-1]}.m), {counts} {source}",
                f"SELECT {values[-1]}, count({shown}), sum({aliases[0]}.id) {source} GROUP BY 1",
                f"SELECT DISTINCT {listed} {source}",
            ]
        )
