"""Write synthetic web-analytics rows for ClickBench's `hits` schema, as tab-separated text.

The real data set cannot be redistributed, so this imitates the traits that decide speed and size:
rows arrive in visits, ordered by site and day; sites and pages are Zipf-distributed; roughly 18% of
users and URLs are distinct; 13% of rows carry a search phrase; titles are multi-byte text.
It is an imitation: say "synthetic" beside every figure measured on it.
"""

import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

Ints: TypeAlias = np.ndarray
JULY_2013 = 1372636800
DAYS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 14, 19, 20, 27, 28, 29, 30])
SITES, WORDS, BATCH = 6500, 60_000, 500_000
ARROW_TYPES = {
    "bigint": pa.int64(),
    "integer": pa.int32(),
    "smallint": pa.int16(),
    "timestamp": pa.timestamp("s"),
    "date": pa.date32(),
}


class Dice:
    """Random values that are a pure function of (seed, key, label), so equal keys agree."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def bits(self, key: Ints, label: str) -> Ints:
        salt = int.from_bytes(label.encode(), "little") % 0xFFFFFFFFFFFFFFC5 + self.seed
        x = key.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
        return (x ^ (x >> np.uint64(31))).view(np.int64)

    def unit(self, key: Ints, label: str) -> np.ndarray:
        return (self.bits(key, label) & (2**53 - 1)) / 2**53

    def chance(self, key: Ints, label: str, p: float) -> np.ndarray:
        return self.unit(key, label + "?") < p

    def below(self, key: Ints, label: str, n: int) -> Ints:
        return (self.unit(key, label) * n).astype(np.int64)

    def zipf(self, key: Ints, label: str, n: int) -> Ints:
        return np.power(n + 1.0, self.unit(key, label)).astype(np.int64) - 1


def vocabulary(dice: Dice, consonants: str, vowels: str) -> pa.Array:
    ids = np.arange(WORDS)
    syllables = [c + v + end for c in consonants for v in vowels for end in ["", *consonants[:4]]]
    picks = [dice.below(ids, f"syllable{i}", len(syllables)) for i in range(4)]
    lengths = 1 + dice.below(ids, "length", 3) + (ids > 2000)
    return pa.array("".join(syllables[p[w]] for p in picks[: lengths[w]]) for w in ids)


def join(*parts: pa.Array | Ints | str, sep: str = "") -> pa.Array:
    text = (pa.array(p).cast(pa.string()) if isinstance(p, np.ndarray) else p for p in parts)
    return pc.binary_join_element_wise(*text, sep)


def only(mask: np.ndarray, text: pa.Array | str) -> pa.Array:
    return pc.if_else(mask, text, "")


class Hits:
    def __init__(self, rows: int, seed: int) -> None:
        d = self.dice = Dice(seed)
        self.rows = rows
        self.latin = vocabulary(d, "nrstlkmpdvbgz", "aeiou")
        self.cyrillic = vocabulary(d, "нрстлкмпдвбгз", "аеиоуыя")

        visits = np.arange(rows // 3 + 100)
        lengths = 1 + (np.log(1 - d.unit(visits, "hits")) / np.log(0.77)).astype(np.int64)
        lengths *= np.where(d.chance(visits, "robot", 0.0002), 150, 1)
        visits = visits[: np.searchsorted(np.cumsum(lengths), rows) + 1]
        counter = np.where(
            d.chance(visits, "62", 0.0074),
            62,
            100 + d.below(d.zipf(visits, "site", SITES), "counter", 260_000),
        )
        day = DAYS[d.below(visits, "day", len(DAYS))]
        user = d.below(visits, "user", int(rows * 0.45) + 1)
        order = np.lexsort((d.bits(user, "UserID"), day, counter, day // 8))
        self.visit = np.repeat(order, lengths[order])[:rows]
        self.step = (
            np.arange(rows) - np.repeat(np.cumsum(lengths[order]) - lengths[order], lengths[order])[:rows]
        )
        self.counter, self.day, self.user = counter, day, user

    def phrase(self, words: pa.Array, key: Ints, label: str, most: int, sep: str) -> pa.Array:
        count = 1 + self.dice.below(key, label + "#", most)
        parts = [words.take(self.dice.zipf(key, f"{label}{i}", WORDS)) for i in range(most)]
        return join(parts[0], *(only(count > i, join(sep, parts[i])) for i in range(1, most)))

    def page(self, key: Ints, counter: Ints, label: str) -> Ints:
        popular = counter * 2**20 + self.dice.zipf(key, label, 20 + self.rows // 50_000)
        return np.where(self.dice.chance(key, label, 0.17), 2**50 + key, popular)

    def url(self, counter: Ints, page: Ints) -> pa.Array:
        d = self.dice
        host = join(
            pc.if_else(d.chance(counter, "tls", 0.1), "https://", "http://"),
            only(d.chance(counter, "www", 0.3), "www."),
            self.latin.take(d.below(counter, "host", WORDS)),
            pc.if_else(d.chance(counter, "com", 0.2), ".com/", ".ru/"),
        )
        section = self.phrase(self.latin, counter * 16 + d.zipf(page, "section", 12), "dir", 3, "/")
        query = join(
            "?id=",
            d.below(page, "id", 10**8),
            "&",
            self.phrase(self.latin, counter, "arg", 4, "=0&"),
            "=",
            d.zipf(page, "value", 10**4),
        )
        return join(
            host,
            section,
            "/",
            self.phrase(self.latin, page, "slug", 5, "-"),
            only(d.chance(page, "query", 0.55), query),
            only(d.chance(page, "google", 0.00016), "&from=google.ru"),
        )

    def named_columns(self, row: Ints) -> dict[str, pa.Array | Ints]:
        """The columns that the benchmark's queries read, and the ones that dominate its size."""
        d, visit, step = self.dice, self.visit[row], self.step[row]
        counter, day, user = self.counter[visit], self.day[visit], self.user[visit]
        time = (
            JULY_2013
            + day * 86400
            + (d.below(visit, "start", 86400) + step * 47 + d.below(row, "lag", 40)) % 86400
        )
        page = self.page(row, counter, "page")
        external = step == 0
        origin = np.where(external, 100 + d.zipf(visit, "origin", 300_000), counter)
        came_from = np.where(
            external, self.page(visit, origin, "outside"), self.page(row - 1, counter, "page")
        )
        referred = d.chance(row, "referred", 0.81)
        searched = d.chance(row, "searched", 0.5) & external | d.chance(row, "again", 0.025)
        search = np.where(d.chance(row, "rare", 0.5), 2**40 + row, d.zipf(row, "search", self.rows // 20 + 1))
        title = np.where(d.chance(page, "own title", 0.5), page, counter * 64 + d.zipf(page, "title", 40))
        mobile = d.chance(user, "mobile", 0.056)
        address = np.where(
            d.chance(user, "shared", 0.6), d.zipf(user, "proxy", self.rows // 20 + 1), 2**40 + user
        )
        screen = d.zipf(user, "screen", 10)
        width = np.where(
            d.chance(user, "odd screen", 0.03),
            200 + d.below(user, "width", 2200),
            np.array([1368, 1638, 1996, 1087, 1750, 1917, 1828, 1297, 582, 2038])[screen],
        )
        probed = (counter == 62) & d.chance(row, "probed", 0.14)
        return {
            "watchid": d.bits(row, "WatchID") & (2**62 - 1) | 2**62,
            "userid": np.where(user == 1, 435090932899640449, d.bits(user, "UserID")),
            "funiqid": np.where(d.chance(user, "flash", 0.85), d.bits(user, "FUniqID") & (2**63 - 1), 0),
            "hid": d.below(row, "HID", 2**30),
            "counterid": counter,
            "eventtime": time,
            "clienteventtime": time + d.below(user, "clock", 86400) - 43200,
            "localeventtime": time + d.below(visit, "local", 86400) - 43200,
            "eventdate": (JULY_2013 // 86400 + day).astype(np.int32),
            "clientip": d.bits(address, "ip") >> 32,
            "remoteip": d.bits(address, "remote") >> 32,
            "ipnetworkid": d.below(address // 8, "network", 4_200_000),
            "regionid": d.below(d.zipf(user, "region", 9000), "region id", 131_000),
            "url": only(d.chance(row, "url", 0.9993), self.url(counter, page)),
            "urlhash": np.where(probed, 2868770270353813622, d.bits(page, "hash")),
            "referer": only(referred, self.url(origin, came_from)),
            "refererhash": np.where(probed, 3594120000172545465, d.bits(came_from * referred, "hash")),
            "originalurl": only(
                d.chance(counter, "original", 0.15),
                join(self.url(counter, page), "#", self.url(origin, came_from)),
            ),
            "title": only(
                d.chance(title, "titled", 0.85),
                join(
                    self.phrase(self.cyrillic, title, "title", 8, " "),
                    only(d.chance(title, "Google", 0.0004), " Google"),
                    " - ",
                    self.phrase(self.cyrillic, counter, "brand", 3, " "),
                ),
            ),
            "searchphrase": only(searched, self.phrase(self.cyrillic, search, "search", 7, " ")),
            "searchengineid": np.where(searched, 2 + d.zipf(visit, "engine", 90) // 2, 0),
            "advengineid": np.where(d.chance(row, "ad", 0.0063), 2 + d.zipf(row, "ad", 18) * 3, 0),
            "traficsourceid": np.where(external, d.zipf(visit, "source", 10), -1),
            "ismobile": mobile.astype(np.int64),
            "mobilephone": np.where(mobile, 1 + d.zipf(user, "phone", 100), 0),
            "mobilephonemodel": only(
                mobile, self.latin.take(d.zipf(user, "model", 165) * d.chance(user, "rare model", 0.15))
            ),
            "resolutionwidth": width,
            "resolutionheight": width * 9 // 16,
            "windowclientwidth": width - d.zipf(visit, "frame", 400),
            "windowclientheight": width * 9 // 16 - d.zipf(visit, "toolbar", 110),
            "windowname": np.where(d.chance(visit, "window", 0.3), d.below(visit, "window", 2**15), -1),
            "historylength": np.minimum(step, 50),
            **{
                name: d.chance(row, name, p).astype(np.int64)
                for name, p in {
                    "isrefresh": 0.1,
                    "islink": 0.07,
                    "isdownload": 0.007,
                    "dontcounthits": 0.09,
                    "isartifical": 0.07,
                }.items()
            },
            **{
                f"{name}timing": d.zipf(row, name, 5000) * d.chance(row, "timed", 0.25)
                for name in ("send", "dns", "connect", "responsestart", "responseend", "fetch")
            },
        }

    def filler(self, row: Ints, name: str, position: int, is_text: bool) -> pa.Array | Ints:
        """Any other column: a trait of the user or of the visit, or almost always blank."""
        d, visit = self.dice, self.visit[row]
        key = self.user[visit] if position % 3 else visit
        blank = position >= 84 or position % 4 == 3
        value = d.zipf(key, name, (2, 4, 12, 60, 400)[position % 5])
        present = d.chance(key, name, 0.004 if blank else 1.0)
        if name == "hitcolor":
            return pa.array(["5", "g", "D", "E"]).take(value % 4)
        return only(present, self.latin.take(value)) if is_text else value * present

    def batch(self, schema: pa.Schema, row: Ints) -> pa.Table:
        named = self.named_columns(row)
        columns = (
            named[f.name] if f.name in named else self.filler(row, f.name, i, f.type == pa.string())
            for i, f in enumerate(schema)
        )
        return pa.table(
            [pa.array(c) if isinstance(c, np.ndarray) else c for c in columns], names=schema.names
        ).cast(schema)


def write_hits(path: Path, create_sql: str, rows: int, seed: int = 1) -> None:
    columns = re.findall(r"^\s*(\w+) (\w+).*not null", create_sql.lower(), re.MULTILINE)
    schema = pa.schema((name, ARROW_TYPES.get(kind, pa.string())) for name, kind in columns)
    hits = Hits(rows, seed)
    text = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with pa.csv.CSVWriter(path, schema, write_options=text) as tsv:
        for start in range(0, rows, BATCH):
            tsv.write_table(hits.batch(schema, np.arange(start, min(start + BATCH, rows))))
