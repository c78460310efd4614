"""The shapes of expression that have kernels, by result type.

`{type}` stands for an expression of that type, and `«a¦b»` for a choice of texts.
"""

import itertools
import re

from majors import MAJOR, since

from .values import TYPES

INTEGERS, FLOATS = ["int2", "int4", "int8"], ["float4", "float8"]
NUMBERS, MOMENTS = [*INTEGERS, *FLOATS, "numeric"], ["date", "timestamp", "timestamptz"]
COMPARABLE = [name for name in TYPES if name != "jsonb"]

EXTRACTED = "numeric" if MAJOR >= 14 else "float8"

COMPARISON = "«=¦<>¦<¦<=¦>¦>=»"
DATE_FIELDS = "day¦week¦month¦quarter¦year¦dow¦isodow¦doy¦isoyear¦epoch"
TIME_FIELDS = "microseconds¦milliseconds¦second¦minute¦hour"
UNITS = f"«{TIME_FIELDS}¦day¦week¦month¦quarter¦year»"
LIKE = r"'«¦%¦a%¦%a¦%a%¦_¦__%¦%a_b%¦a%b¦%_b¦%é_¦%\%%¦a\_b¦%ab%ab%¦%www.%/%¦É%¦%ж%¦a %»'"
CHAINS = [
    r"^https?://(?:www\.)?([^/]+)/.*$",
    r"(a*)(b?)",
    r"([a-z]+)\.([a-z]*)",
    r"(.*)/(.+)",
    r"^(a|ab)(b*)",
    r"(\d{1,2})",
    r"\s+$",
    r"(é|ß)(.)",
    r"[^[:alpha:],]",
    r"$",
    r"",
]
MATCHES = [*CHAINS, r"^(a|b)+$", r"(ab|é)*?,", r"a.b", r"[А-Я]", r"^\w+\W", r"[]%-]|^$", r"(?:ab|b){2,}"]


def _forms() -> dict[str, list[str]]:
    forms: dict[str, list[str]] = {name: [] for name in TYPES}

    def add(result: str, *shapes: str) -> None:
        forms[result].extend(shapes)

    for name in TYPES:
        x = f"{{{name}}}"
        add("bool", f"{x} IS «¦NOT» NULL")
        add(name, f"coalesce({x}, {x})", f"CASE WHEN {{bool}} THEN {x} «¦ELSE {x}» END")
    for name in COMPARABLE:
        x, (a, b, c) = f"{{{name}}}", (f"'{value}'" for value in (TYPES[name].awkward * 2)[1:4])
        add("bool", f"{x} {COMPARISON} {x}", f"{x} {COMPARISON} {a}", f"{x} IS «¦NOT» DISTINCT FROM {x}")
        add(
            "bool",
            f"{x} «¦NOT» IN ({a}, {b}«¦, {c}¦, NULL»)",
            f"{x} IN ({x}, {a})",
            f"{x} BETWEEN {a} AND {x}",
        )
        add(name, f"nullif({x}, {x})")
        add("int4", f"CASE {x} WHEN {a} THEN 1 WHEN {x} THEN 2 END")
        if name != "mood":
            add(name, f"«greatest¦least»({x}, {x}«¦, {a}»)")
    for family in INTEGERS, FLOATS, ["numeric"]:
        for left, right in itertools.product(family, repeat=2):
            wider = max(left, right)
            add(wider, f"{{{left}}} «+¦-¦*¦/» {{{right}}}")
            if family is not FLOATS:
                add(wider, f"{{{left}}} % {{{right}}}")
    for family in INTEGERS, FLOATS, MOMENTS:
        add("bool", *(f"{{{a}}} {COMPARISON} {{{b}}}" for a, b in itertools.permutations(family, 2)))
    for left, right in itertools.permutations(MOMENTS, 2):
        add(right, f"{{{left}}}::{right}")
        add(
            "bool",
            f"{{{left}}} {COMPARISON} {right} '«2021-01-03¦2021-01-03 12:00¦2021-11-07 01:30¦2011-12-31»'",
        )
    for left, right in itertools.permutations(NUMBERS, 2):
        add(right, f"{{{left}}}::{right}")
    for name in NUMBERS:
        add(name, f"«-¦abs»({{{name}}})")
    for name in INTEGERS:
        add(name, f"{{{name}}} «&¦|¦#» {{{name}}}", f"{{{name}}} «<<¦>>» {{int4}}", f"{{text}}::{name}")
        add("text", f"{{{name}}}::text")
    for name in "timestamp", "timestamptz":
        x = f"{{{name}}}"
        add(name, f"date_trunc('{UNITS}', {x})", f"{x} «+¦-» {{interval}}")
        add(name, f"{x} «+¦-» interval '«1 hour¦1 day¦1 month 1 day»'")
        add(
            name,
            *since(
                14, f"date_bin('«15 minutes¦7 days¦1 microsecond»', {x}, '«2001-02-03 04:05¦2100-01-01»')"
            ),
        )
        add(EXTRACTED, f"extract(«{TIME_FIELDS}¦{DATE_FIELDS}» FROM {x})")
        add("float8", f"date_part('«{TIME_FIELDS}¦{DATE_FIELDS}»', {x})")
        add("interval", f"{x} - {x}")
        add("time", f"{x}::time")
        add("timestamptz" if name == "timestamp" else "timestamp", f"{x} AT TIME ZONE '«UTC¦Europe/Dublin»'")
    add(
        "bool",
        "{bool} «AND¦OR» {bool}",
        "NOT {bool}",
        "{bool} IS «¦NOT» «TRUE¦FALSE¦UNKNOWN»",
        "{int4}::bool",
        "{int8} = ANY (ARRAY[«1¦0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 31, -7¦NULL::int»])",
        "{int4} «<¦=» «ANY¦ALL» (ARRAY[«¦2, 31¦3, NULL»]::int[])",
        "isfinite(«{date}¦{timestamp}¦{timestamptz}»)",
        f"«{{text}}¦{{char}}» «LIKE¦NOT LIKE¦ILIKE» {LIKE}",
        "{text} LIKE ANY (ARRAY['a%', '%b'])",
        f"{{text}} «~¦!~» '«{'¦'.join(MATCHES)}»'",
        "{text} ~* '«^a[B-c]¦[^a]b¦WWW\\.»'",
        "starts_with({text}, {text})",
        "{jsonb} ? «'a'¦'k33'»",
    )
    add(
        "int4",
        "{bool}::int4",
        "«length¦octet_length»(«{text}¦{char}¦{bytea}»)",
        "position({text} IN {text})",
        "{date} - {date}",
    )
    add(
        "float8",
        "«ceil¦floor¦round¦trunc¦sign¦sqrt¦ln¦log¦exp¦sin¦cos¦tan¦asin¦acos¦atan»({float8})",
        "«power¦atan2»({float8}, {float8})",
        "{text}::float8",
        "date_part('«epoch¦day¦hour»', {interval})",
    )
    add(
        "numeric",
        "«ceil¦floor¦round¦trunc¦sign»({numeric})",
        "«round¦trunc»({numeric}, «0¦1¦2¦8»)",
        "{numeric}::numeric(«5, 1¦18, 2¦30, 12»)",
        "mod({numeric}, «7¦0.3»)",
        "sqrt({numeric})",
        "«ceil¦floor¦round¦trunc»({numeric} / «{numeric}¦0.25»)",
        "«round¦trunc»({numeric} / {int2}, 2)",
        "round(«{float4}¦{float8}»::numeric, «0¦1¦6»)",
        "«{float4}¦{float8}»::numeric(«3, 1¦24, 2»)",
        "power({numeric}, 2)",
        "{numeric} «+¦-¦*¦/» «1¦0.125¦100000000000000»",
        "{text}::numeric",
    )
    add(
        EXTRACTED,
        f"extract(«{DATE_FIELDS}» FROM {{date}})",
        f"extract(«{TIME_FIELDS}¦epoch» FROM {{time}})",
        "extract(«epoch¦year¦month¦day¦hour¦minute» FROM {interval})",
    )
    add(
        "text",
        "«lower¦upper¦reverse¦btrim¦ltrim¦rtrim»({text})",
        "«btrim¦ltrim¦rtrim»({text}, «'a '¦'éa'¦''»)",
        "{text} || {text}",
        "concat({text}, '-', {int4})",
        "{jsonb} #>> '«{a}¦{a,0}¦{-1,b}¦{0}¦{b,k1}»'",
        "substr({text}, {int4}«¦, 2¦, -1»)",
        "substring({text} FROM «-1¦2» FOR {int4})",
        "«left¦right»({text}, {int4})",
        "split_part({text}, '«,¦ab¦/¦»', {int4})"
        if MAJOR >= 14
        else "split_part({text}, '«,¦ab¦/¦»', «1¦3»)",
        "replace({text}, {text}, '«¦é-»')",
        f"regexp_replace({{text}}, '«{'¦'.join(CHAINS)}»', '«\\1¦<\\2\\&\\\\>»'«¦, 'g'»)",
        "regexp_replace({text}, '«(a?)b¦W+»', '[\\1]', '«i¦gi»')",
        "regexp_replace({text}, '(ab)?(.)', '\\2\\1', 'g')",
        f"substring({{text}} FROM '«{'¦'.join(CHAINS)}»')",
        "«{char}¦{numeric}»::text",
        "{jsonb} ->> «'a'¦'é'¦'k37'¦0¦-1»",
    )
    add("char", "{text}::bpchar")
    add("bytea", "{bytea} || {bytea}", "substr({bytea}, {int4}, 1)")
    add("date", "{date} «+¦-» {int4}")
    add("timestamp", "{date} «+¦-» «{interval}¦interval '36 hours'»")
    add("timestamptz", "to_timestamp({float8})", "date_trunc('«day¦hour»', {timestamptz}, 'Asia/Kolkata')")
    add(
        "interval",
        "{interval} «+¦-» {interval}",
        "{time} - {time}",
        "{interval} «*¦/» {float8}",
        "{int4} * {interval}",
    )
    add("time", "{time} «+¦-» {interval}")
    add("timestamp", "{date} + {time}")
    add("jsonb", "{jsonb} -> «'a'¦'b'¦1¦-2»", "{jsonb} #> '«{a,b}¦{1,0}»'")
    return forms


FORMS = _forms()

# These have no kernels, so PostgreSQL evaluates them amid the native parts.
HOST_FORMS = {
    "int4": ["halve({int4})", "ascii({text})", "array_length(string_to_array({text}, ','), 1)"],
    "text": [
        "label({text})",
        "md5({text})",
        "concat({bool}, {text})",
        "to_char(«{date}¦{timestamp}¦{timestamptz}», '«YYYY-MM¦Dy DD Mon¦DD HH24»')",
    ],
    "bool": ["{text} LIKE {text}", "ROW({int4}, {int2}) < ROW(3, 4)", "{text} ~ '(a)\\1'"],
    "numeric": ["ln(abs({numeric}) + 1)", "round({numeric}, -1)"],
    "interval": ["justify_hours({interval})"],
    "timestamptz": ["date_trunc('year', now()) + {interval}"],
}

CHOICE = re.compile("«(.*?)»")
SLOT = re.compile(r"\{(" + "|".join(TYPES) + r")\}")


def spellings(form: str) -> list[str]:
    """The form with its choices made in every way."""
    parts = [part.split("¦") if n % 2 else [part] for n, part in enumerate(CHOICE.split(form))]
    return ["".join(chosen) for chosen in itertools.product(*parts)]
