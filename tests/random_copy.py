"""Random tables, COPY options and input files, from a seed."""

import uuid
from dataclasses import dataclass
from random import Random

# PostgreSQL parses this many lines itself, if they are short.
PRIMING_LINE_COUNT = 1000
WORDS = ["", "a", "plain words", "é", "日本語", "𝄞", " ", "x" * 31, "y" * 33, "N", "NULL", ".", "0"]
AWKWARD = [*"\t\n\r\\\"',;|\ufeff", "\r\n", "\\N", "\\.", '""', "\\D", "\b\f\v"]
DEBRIS = [b"\n", b"\r", b"\r\n", b"\n\n", b"\t", b",", b'"', b"\0", b"\n\\.\n", b"\r\n\\.\r\n", b"\\.\n"]
DEBRIS += [b"\\" + escape for escape in (b"", b"\\", b".", b"\n", b"101", b"x41", b"xff", b"0", b"x", b"q")]
DEBRIS += [b"\\303\\251", b"\xff", b"\xc3", b"\xe2\x82", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\x81"]


def digits(random, most):
    return "".join(random.choices("0123456789", k=random.randint(1, most)))


def integer(bits):
    def spell(random):
        limit = 1 << random.choice([1, 4, random.randrange(bits), bits - 1])
        return str(random.choice([random.randrange(-limit, limit)] * 9 + [-limit, limit - 1]))

    return spell


def decimal(whole, fraction):
    def spell(random):
        left, right = digits(random, whole), digits(random, fraction)
        forms = [left, f"{left}.{right}", f"{left}.{right}", f".{right}", f"{left}.", "0.0"]
        return random.choice(["", "", "-"]) + random.choice(forms)

    return spell


def real(exponent):
    def spell(random):
        number = decimal(random.choice([3, 8, 20]), random.choice([3, 8, 20]))(random)
        return number + random.choice(["", "", "", f"e{random.randint(-exponent, exponent)}"])

    return spell


def day(random):
    year = random.choice([1, 99, 1582, 1900, 1999, 2000, 2024, 9999, random.randint(1, 9999)])
    month = random.randint(1, 12)
    last = [31, 28 + (year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)), *[31, 30, 31, 30, 31] * 2][
        month - 1
    ]
    return f"{year:04}-{month:02}-{random.choice([1, last, random.randint(1, last)]):02}"


def clock(precision):
    def spell(random):
        fraction = f".{digits(random, precision)}" if precision and random.random() < 0.5 else ""
        return f"{random.randrange(24):02}:{random.randrange(60):02}:{random.randrange(60):02}{fraction}"

    return spell


def moment(precision):
    def spell(random):
        zone = random.choice(["", "", "", "+00", "-08", "+05:30", "-0330", "+15:59"])
        return day(random) + random.choice(["", *[random.choice(" T") + clock(precision)(random) + zone] * 9])

    return spell


def text(limit, pieces):
    return lambda random: "".join(random.choices(pieces, k=random.randint(1, 3)))[:limit]


def one_of(*spellings):
    return lambda random: random.choice(spellings)


def identifier(random):
    value = uuid.UUID(int=random.getrandbits(128))
    return random.choice([str(value), str(value).upper(), value.hex])


INTEGERS = [
    "+1",
    " 1 ",
    "0x1F",
    "1_000",
    "1.0",
    "",
    "-",
    "-0",
    "0" * 25,
    "32768",
    "-2147483649",
    str(1 << 63),
]
NUMBERS = [
    "NaN",
    "inf",
    "-Infinity",
    "1e400",
    "1e-400",
    "1e-310",
    "1e-40",
    "4e38",
    "+.5",
    ".",
    "1e",
    "9" * 45,
]
NUMBERS += ["999.995", "999.994", "-0.001", "0e0", "1..2", " 1"]
MOMENTS = [
    "infinity",
    "epoch",
    "01/02/2024",
    "2023-02-29",
    "0000-01-01",
    "2024-1-2",
    "2024-01-02 BC",
    "24:00:00",
]
MOMENTS += ["2024-01-02 23:59:60", "2024-01-02T03:04:05Z", "2024-01-02 03:04", "2024-01-02 03:04:05.9999996"]
MOMENTS += ["2024-01-02 03:04:05+16", "2024-03-10 02:30:00 EST", "03:04:05.", "03:04:05.129", "03:04:05+02"]
STRINGS = ["abcde   ", "abcdef", "ééééé", "éééééé", "z" * 70_000]

# For each type: its usual spellings, and the others, valid or not.
TYPES = {
    "bool": (one_of(*"tfTF10yn", "true", "False", "yes", "off"), ["tr", " t", "o", "2", "TrUe", ""]),
    "int2": (integer(16), INTEGERS),
    "int4": (integer(32), INTEGERS),
    "int8": (integer(64), INTEGERS),
    "float4": (real(12), NUMBERS),
    "float8": (real(280), NUMBERS),
    "numeric": (decimal(20, 17), NUMBERS),
    "numeric(5,2)": (decimal(2, 5), NUMBERS),
    "numeric(40,10)": (decimal(25, 12), NUMBERS),
    "text": (text(99, WORDS), STRINGS),
    "varchar": (text(99, WORDS * 2 + AWKWARD), STRINGS),
    "varchar(5)": (text(5, WORDS * 2 + AWKWARD), STRINGS),
    "char(5)": (text(5, WORDS + AWKWARD), STRINGS),
    "char(200)": (text(99, WORDS), STRINGS),
    "date": (day, MOMENTS),
    "time": (clock(6), MOMENTS),
    "time(2)": (clock(2), MOMENTS),
    "timestamp": (moment(6), MOMENTS),
    "timestamp(0)": (moment(0), MOMENTS),
    "timestamptz": (moment(6), MOMENTS),
    "timestamptz(3)": (moment(3), MOMENTS),
    "uuid": (identifier, ["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "g" * 32, "a0ee"]),
    "jsonb": (one_of("1", '{"a": "b,c"}', '["\\n", "\\""]', "null"), ["{", ""]),
    "int[]": (one_of("{}", "{1,2}", "{{1},{NULL}}"), ["{1", "{a}"]),
    "bytea": (one_of("\\x00ff", "abc", ""), ["\\x0", "\\9"]),
    "interval": (one_of("1 day", "02:03:04", "P1Y"), ["soon"]),
    "small": (integer(16), ["40000", "x"]),
}
DOMAIN = "CREATE DOMAIN small AS int CHECK (VALUE < 40000)"
TRIGGER = """CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NEW.k % 997 = 0 THEN RAISE NOTICE 'row %', NEW.k; RETURN NULL; END IF; RETURN NEW; END $$"""


@dataclass
class Dialect:
    is_csv: bool
    delimiter: str
    null: str
    quote: str
    escape: str
    quoting_share: float

    def spell(self, random, value):
        if value is None:
            return self.null
        if not self.is_csv:
            value = value.replace("\\", "\\\\").replace(self.delimiter, "\\" + self.delimiter)
            return (
                value.replace("\n", random.choice(["\\n", "\\\n"])).replace("\r", "\\r").replace("\b", "\\b")
            )
        needs_quotes = value in (self.null, "\\.") or any(
            c in value for c in (self.delimiter, self.quote, *"\r\n")
        )
        if not needs_quotes and random.random() >= self.quoting_share:
            return value
        escaped = "".join(self.escape + c if c in (self.quote, self.escape) else c for c in value)
        return self.quote + escaped + self.quote


@dataclass
class Case:
    statements: list[str]
    copy: str
    data: bytes


def literal(string):
    return "'" + string.replace("'", "''") + "'"


def make_table(random, types):
    """The table t: an integer k, then a column for each type, and perhaps some that the input lacks."""
    chance = lambda share: random.random() < share  # noqa: E731
    columns = ["k int", *(f"c{i} {name}{' NOT NULL' * chance(0.05)}" for i, name in enumerate(types))]
    extras = ["s serial", "d text DEFAULT 'é'", "n int", "i int GENERATED ALWAYS AS IDENTITY"]
    extras += [
        "g int GENERATED ALWAYS AS (k + 1) STORED",
        "v int DEFAULT (random() * 0)",
        "CHECK (k <> 1700)",
    ]
    columns += [extra for extra in extras if chance(0.08)]
    if chance(0.5):
        columns[0] += " DEFAULT -1"
    statements = [f"CREATE TABLE t ({', '.join(columns)})"]
    if chance(0.12):
        statements[0] += " PARTITION BY RANGE (k)"
        statements += [
            "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (1200)",
            f"CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (1200) TO (1300) {'USING heap' * chance(0.5)}",
            f"CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (1300) TO ({1900 if chance(0.2) else 9999})",
        ]
    if chance(0.12):
        statements.append("CREATE UNIQUE INDEX ON t (k)")
    if chance(0.08):
        when = random.choice(["BEFORE", "AFTER"])
        statements.append(f"CREATE TRIGGER meddle {when} INSERT ON t FOR EACH ROW EXECUTE FUNCTION meddle()")
    if chance(0.1):
        statements += ["ALTER TABLE t ADD gone int", "ALTER TABLE t DROP gone"]
    return statements


def make_options(random, major, names):
    chance = lambda share: random.random() < share  # noqa: E731
    is_csv = chance(0.5)
    quote = random.choice(['"'] * 5 + ["'"])
    dialect = Dialect(
        is_csv,
        delimiter=random.choice([",", "\t", ";", "|", " ", ":"]),
        null=random.choice(["" if is_csv else "\\N"] * 6 + ["", "NULL", "0", "\\N"]),
        quote=quote,
        escape=random.choice([quote] * 3 + ["\\"]),
        quoting_share=random.choice([0, 0, 0.1, 1]),
    )
    options = [f"DELIMITER {literal(dialect.delimiter)}", f"NULL {literal(dialect.null)}"]
    if is_csv:
        options += ["FORMAT csv", f"QUOTE {literal(quote)}", f"ESCAPE {literal(dialect.escape)}"]
        options += [
            f"{name} ({random.choice(names)})" for name in ("FORCE_NULL", "FORCE_NOT_NULL") if chance(0.1)
        ]
        options += ["HEADER"] * chance(0.2)
    options += ["DEFAULT '\\D'"] * (major >= 16 and chance(0.1))
    if major >= 17 and chance(0.3):
        options += ["ON_ERROR ignore", *["LOG_VERBOSITY verbose"] * chance(0.5)]
        options += ["REJECT_LIMIT 2"] * (major >= 18 and chance(0.2))
    return dialect, options


def mutate(random, value):
    position = random.randint(0, len(value))
    return value[:position] + random.choice(["", *"0159-+.:/ eT"]) + value[position + random.randint(0, 1) :]


def make_case(seed, major):
    random = Random(seed)
    types = random.choices(list(TYPES), k=random.choice([1, 1, 2, 3, 5, 12]))
    names = ["k"] * (random.random() < 0.9) + [f"c{i}" for i in range(len(types))]
    statements = make_table(random, types)
    statements.append(f"SET timezone = '{random.choice(['UTC', 'UTC', '-03:30', 'America/New_York'])}'")
    statements.append(f"SET datestyle = 'ISO, {random.choice(['MDY', 'DMY', 'YMD'])}'")
    dialect, options = make_options(random, major, names)

    pools = [[dialect.spell(random, TYPES[name][0](random)) for _ in range(60)] for name in types]
    row_count = PRIMING_LINE_COUNT + random.choice([1, 30, 300, 1000, 1000, 6000])
    keys = [[str(k) for k in range(row_count)]] * (names[0] == "k")
    rows = [
        list(row) for row in zip(*keys, *(random.choices(pool, k=row_count) for pool in pools), strict=True)
    ]
    # Long lines make COPY hand over its first rows sooner.
    for row in rows if types[0] == "text" and random.random() < 0.5 else []:
        row[len(keys)] = "w" * 200
    late_row = lambda: rows[random.randrange(PRIMING_LINE_COUNT, row_count)]  # noqa: E731
    for _ in range(random.choice([0, 0, 3, 200])):
        late_row()[random.randrange(len(keys), len(names))] = dialect.null
    for _ in range(random.choice([0, 0, 1, 1, 1, 4 if "ON_ERROR ignore" in options else 0])):
        column = random.randrange(len(types))
        usual, unusual = TYPES[types[column]]
        value = random.choice([random.choice(unusual), mutate(random, usual(random))])
        late_row()[len(keys) + column] = dialect.spell(random, value)
    for _ in range(random.choice([0, 0, 0, 0, 0, 1, 3])):
        late_row()[0] = random.choice(["7", "\\D", "\\D"]) if "DEFAULT '\\D'" in options else "7"

    ending = random.choice(["\n"] * 6 + ["\r\n"] * 3 + ["\r"])
    encoding, codec = random.choice([("UTF8", "utf-8")] * 7 + [("WIN1252", "cp1252"), ("SJIS", "cp932")])
    lines = [(dialect.delimiter.join(row) + ending).encode(codec, errors="replace") for row in rows]
    for _ in range(random.choice([0, 0, 0, 0, 0, 1, 1, 2])):
        index = random.randrange(PRIMING_LINE_COUNT, row_count)
        line = lines[index]
        position = random.choice([0, len(line), random.randint(0, len(line))])
        lines[index] = (
            line[:position] + random.choice([b"", *DEBRIS]) + line[position + random.randint(0, 1) :]
        )
    data = b"".join(lines)
    if random.random() < 0.1:
        data = data[: -random.randint(1, 3)]
    options.append(f"ENCODING '{encoding}'")
    where = " WHERE k % 3 <> 1" * (random.random() < 0.08)
    return Case(
        statements, f"COPY t ({', '.join(names)}) FROM {{source}} ({', '.join(options)}){where}", data
    )
