"""Column types, each with values that are awkward for it and a maker of ordinary ones."""

import datetime
import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from majors import HAS_ICU, since

SETUP = """
    CREATE TYPE mood AS ENUM ('low', 'high');
    ALTER TYPE mood ADD VALUE 'middle' BEFORE 'high';
    ALTER TYPE mood ADD VALUE 'lowest' BEFORE 'low';
    CREATE DOMAIN quantity AS int;
    CREATE DOMAIN price AS numeric(9, 3);
    CREATE FUNCTION halve(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 / 2; END';
    CREATE FUNCTION label(text) RETURNS text STABLE LANGUAGE plpgsql
        AS $$BEGIN RETURN coalesce($1, '-'); END$$
"""
ZONES = ["UTC", "America/New_York", "Europe/London", "Asia/Kathmandu", "America/Sao_Paulo", "Pacific/Apia"]
WORDS = [
    "a",
    "b",
    "ab",
    "A",
    "www.",
    "http://",
    "/",
    ".",
    " ",
    "é",
    "Ж",
    "ß",
    "日本",
    "0",
    "42",
    "_",
    "%",
    ",",
]


@dataclass(frozen=True)
class Type:
    sql: str
    awkward: list[str]
    ordinary: Callable[[Random], object]
    # Other ways to declare a column whose values are of this type.
    variants: tuple[str, ...] = ()
    # Makes equal values look the same, where a query may return any one of them.
    canonical: str = "{}"

    def value(self, random: Random, awkwardness: float) -> str:
        return random.choice(self.awkward) if random.random() < awkwardness else str(self.ordinary(random))


def _integers(bits: int) -> list[str]:
    limit = 2 ** (bits - 1)
    inner = [value for value in (46341, 2**31, -(2**31) - 1, 2**53 + 1, 3037000500) if abs(value) < limit]
    return [str(value) for value in (0, 1, -1, 2, 3, -7, 31, 64, 182, limit - 1, -limit, 1 - limit, *inner)]


def _text(random: Random) -> str:
    return "".join(random.choices(WORDS, k=random.randrange(7)))


def _moment(random: Random) -> datetime.datetime:
    days, unit = random.choice([3, 400, 40000]), random.choice([1, 10**6, 1800 * 10**6])
    microseconds = random.randrange(-days * 86400 * 10**6, days * 86400 * 10**6) // unit * unit
    return datetime.datetime(2021, 3, 14) + datetime.timedelta(microseconds=microseconds)


def _json(random: Random, depth: int = 0) -> object:
    match random.randrange(depth == 0 and 3 or 7):
        case 0 | 1 if depth < 2:
            keys = ["a", "b", "ab", "é", *(f"k{n}" for n in range(random.choice([0, 40])))]
            return {key: _json(random, depth + 1) for key in keys if random.random() < 0.7}
        case 2 if depth < 2:
            return [_json(random, depth + 1) for _ in range(random.randrange(4))]
    return random.choice(
        [None, True, False, random.randrange(-50, 50), random.randrange(999) / 8, _text(random)]
    )


FLOATS = [
    "0",
    "-0",
    "1",
    "-1",
    "0.5",
    "-2.5",
    "3.5",
    "0.1",
    "1e10",
    "32767.5",
    "2147483647.5",
    "1e-7",
    "9.3e18",
]
FLOATS += ["NaN", "Infinity", "-Infinity"]
NUMERICS = ["0", "0.00", "1", "1.0", "1.000", "-1", "0.5", "-0.5", "2.5", "-2.505", "9999", "10000", "0.0001"]
NUMERICS += ["32767.5", "9223372036854775807", "-9223372036854775808", "92233720368547758.08", "1e37", "1e60"]
NUMERICS += ["1e-25", "1e-70", "0.3333333333333333333333", "NaN", *since(14, "Infinity", "-Infinity")]
TEXTS = [
    "",
    " ",
    "a",
    "a ",
    "A",
    "ab",
    " ab  ",
    "abab",
    "a,b,,c",
    "é",
    "Éa",
    "ß",
    "İı",
    "ΑΣ σ",
    "日本語",
    "a\nb",
]
TEXTS += ["%", "a_b", "\\", "12", "-0", "-7", " 5", "1.50", "99999999999", "1e3", "x" * 300, "😀 a"]
TEXTS += ["http://www.a.b/c", "https://www./", "http://é/\n/", "http://www.www.a/", "http://a"]
DATES = ["2000-01-01", "1999-12-31", "2020-02-29", "2021-01-03", "2024-12-30", "2021-01-31", "2018-11-04"]
DATES += [
    "2011-12-30",
    "1900-03-01",
    "1700-01-01",
    "0001-01-01",
    "0044-03-15 BC",
    "9999-12-31",
    "294276-12-31",
]
DATES += ["infinity", "-infinity"]
MOMENTS = ["2021-03-14 02:30", "2021-03-14 07:00", "2021-11-07 01:30", "2021-11-07 05:59:59.999999"]
MOMENTS += [
    "2021-11-07 06:30",
    "1999-12-31 23:59:59.999999",
    "1883-11-18 12:01",
    "2300-06-01 01:02:03.456789",
]
INTERVALS = [
    "0",
    "1 day",
    "24 hours",
    "1 month",
    "30 days",
    "-1 month",
    "1 year 1 day -1 second",
    "-90 minutes",
]
INTERVALS += ["0.000001 seconds", "178000000 years", "2147483647 days", *since(15, "2562047788 hours")]
JSONS = ["{}", "[]", "1", '"a"', "null", '{"a": null}', '{"a": 1e40, "b": -0.50}', '["a", [1], {"a": 2}]']

TYPES = {
    "bool": Type("bool", ["t", "f"], lambda random: random.random() < 0.5),
    "int2": Type("int2", _integers(16), lambda random: random.randint(-9, 40)),
    "int4": Type("int4", _integers(32), lambda random: random.randint(-300, 3000), ("quantity",)),
    "int8": Type("int8", _integers(64), lambda random: random.randint(-(10**3), 10 ** random.randint(1, 12))),
    "float4": Type(
        "float4",
        [*FLOATS, "3e38", "1e-45"],
        lambda random: random.randint(-999, 999) / 10,
        canonical="{} + 0",
    ),
    "float8": Type(
        "float8",
        [*FLOATS, "1e308", "5e-324", "0.30000000000000004"],
        lambda random: round(random.uniform(-50, 500), random.choice([0, 2, 16])),
        canonical="{} + 0",
    ),
    "numeric": Type(
        "numeric",
        NUMERICS,
        lambda random: f"{random.uniform(-100, 2000):.{random.choice([0, 2, 2, 5])}f}",
        ("numeric(12, 2)", "numeric(18, 0)", "numeric(18, 6)", "numeric(38, 10)", "price"),
        canonical="trim_scale({})",
    ),
    "text": Type(
        "text", TEXTS, _text, ("varchar(400)", 'text COLLATE "C"', *['text COLLATE "en-x-icu"'] * HAS_ICU)
    ),
    "char": Type("bpchar", TEXTS[:12], _text, ("char(45)",), canonical="{}::text"),
    "bytea": Type(
        "bytea", ["", "\\x00", "\\x0000", "\\xff", "a"], lambda random: "\\x" + random.randbytes(2).hex()
    ),
    "uuid": Type("uuid", ["0" * 32, "f" * 32], lambda random: f"{random.getrandbits(9) << 119:032x}"),
    "mood": Type(
        "mood", ["lowest", "low", "middle", "high"], lambda random: random.choice(["low", "middle"])
    ),
    "date": Type("date", [*DATES, "5874897-12-31"], lambda random: _moment(random).date()),
    "time": Type("time", ["00:00", "24:00", "23:59:59.999999"], lambda random: _moment(random).time()),
    "timestamp": Type("timestamp", DATES + MOMENTS, _moment),
    "timestamptz": Type(
        "timestamptz", DATES[:-3] + DATES[-2:] + [f"{moment}+00" for moment in MOMENTS], _moment
    ),
    "interval": Type(
        "interval",
        INTERVALS,
        lambda random: f"{random.randint(-40, 40)} {random.choice(['minutes', 'hours', 'days', 'months'])}",
        canonical="interval_hash({})",
    ),
    "jsonb": Type("jsonb", JSONS, lambda random: json.dumps(_json(random))),
}


def quoted(value: str | None) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"
