"""TPC-H's rows, queries and answers, all from the tpchgen crate, and some other joins of the same tables."""

import math
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness.installation import cache_directory

HERE = Path(__file__).parent
FACT_TABLES = ("orders", "lineitem")
DIMENSION_TABLES = ("region", "nation", "part", "supplier", "partsupp", "customer")

# The specification's values for validation, and how many rows it asks for where that is not all.
PARAMETERS = {
    1: "90",
    2: "15,BRASS,EUROPE",
    3: "BUILDING,1995-03-15",
    4: "1993-07-01",
    5: "ASIA,1994-01-01",
    6: "1994-01-01,0.06,24",
    7: "FRANCE,GERMANY",
    8: "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    9: "green",
    10: "1993-10-01",
    11: "GERMANY,{fraction:.10f}",
    12: "MAIL,SHIP,1994-01-01",
    13: "special,requests",
    14: "1995-09-01",
    15: "1996-01-01",
    16: "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    17: "Brand#23,MED BOX",
    18: "300",
    19: "Brand#12,Brand#23,Brand#34,1,10,20",
    20: "forest,1994-01-01,CANADA",
    21: "SAUDI ARABIA",
    22: "13,31,23,29,30,18,17",
}
ROW_LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}
# The crate cuts this one's part keys off after four digits, so DuckDB's answer stands in.
DAMAGED_ANSWERS = {11}

TEN_TABLES = """
    SELECT count(*) FROM partsupp JOIN part ON p_partkey = ps_partkey
    JOIN supplier s ON s.s_suppkey = ps_suppkey JOIN nation n ON n.n_nationkey = s.s_nationkey
    JOIN region r ON r.r_regionkey = n.n_regionkey JOIN customer ON c_custkey = ps_availqty
    JOIN nation cn ON cn.n_nationkey = c_nationkey JOIN region cr ON cr.r_regionkey = cn.n_regionkey
    JOIN supplier t ON t.s_suppkey = p_size JOIN nation tn ON tn.n_nationkey = t.s_nationkey
    WHERE r.r_name = 'ASIA' AND p_retailprice > 1000"""

Rows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Query:
    sql: str
    before: str = ""
    after: str = ""
    answer: Rows | None = None


def _generate(*arguments: object) -> None:
    manifest, target = HERE / "generator/Cargo.toml", cache_directory() / "tpch-generator"
    options = ["--quiet", "--release", "--locked", f"--manifest-path={manifest}", f"--target-dir={target}"]
    subprocess.run(["cargo", "run", *options, "--", *map(str, arguments)], check=True)


def row_files(directory: Path, scale: float) -> Iterator[tuple[str, Path]]:
    """Tables and files of their rows, of which about a gigabyte exists at a time."""
    for share in range(math.ceil(scale)):
        _generate(directory, scale, share, math.ceil(scale))
        for file in sorted(directory.glob("*.tbl")):
            yield file.name.split(".")[0], file
            file.unlink()


def official_query(directory: Path, number: int, scale: float) -> Query:
    values = PARAMETERS[number].format(fraction=0.0001 / scale).split(",")
    text = re.sub(
        r":(\d+)", lambda match: values[int(match[1]) - 1], (directory / f"{number}.sql").read_text()
    )
    # The number of the query stream, and a precision of days that neither system has syntax for.
    statements = text.replace(":s", "0").replace("day (3)", "day").strip().removesuffix(";").split(";")
    before, sql, after = statements if len(statements) == 3 else ("", statements[0], "")
    limit = f" limit {ROW_LIMITS[number]}" if number in ROW_LIMITS else ""
    lines = (directory / f"{number}.answer").read_text().strip().splitlines()[1:]
    has_answer = scale == 1 and number not in DAMAGED_ANSWERS
    return Query(sql + limit, before, after, [line.split("|") for line in lines] if has_answer else None)


def official_queries(directory: Path, scale: float) -> dict[str, Query]:
    _generate(directory)
    return {f"Q{number}": official_query(directory, number, scale) for number in PARAMETERS}


def other_queries() -> dict[str, Query]:
    lines = (HERE / "others.sql").read_text().splitlines()
    return {f"J{number}": Query(sql) for number, sql in enumerate(lines, 1)}


def _same_value(ours: Any, expected: Any) -> bool:
    """The reference answers have two decimals, and DuckDB averages in floating point."""
    if isinstance(ours, Decimal | float) and expected is not None:
        return math.isclose(float(ours), float(expected), rel_tol=1e-7, abs_tol=0.0051)
    return str(ours).strip() == str(expected).strip()


def agree(ours: Rows, expected: Rows) -> bool:
    """Rows that tie on a decimal sort key may swap places."""
    if len(ours) != len(expected):
        return False
    misplaced = [(row, other) for row, other in zip(ours, expected, strict=True) if not _same_row(row, other)]
    return all(
        any(_same_row(row, candidate) for _, candidate in misplaced)
        and any(
            isinstance(value, Decimal) and _same_value(value, tied)
            for value, tied in zip(row, other, strict=True)
        )
        for row, other in misplaced
    )


def _same_row(ours: Sequence[Any], expected: Sequence[Any]) -> bool:
    return len(ours) == len(expected) and all(map(_same_value, ours, expected))
