"""Each system's latest figures, and the tables and the chart made of them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from bench.measure import megabytes, table, time_ratio

BASELINE = "duckdb"


@dataclass
class Figures:
    version: str = ""
    load_seconds: float = 0
    size_bytes: int = 0
    # Seconds, by query text.
    first: dict[str, float] = field(default_factory=dict)
    hot: dict[str, float] = field(default_factory=dict)
    hot_cpu: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def load(directory: Path) -> "Figures | None":
        path = directory / "figures.json"
        return Figures(**json.loads(path.read_text())) if path.exists() else None

    def save(self, directory: Path) -> None:
        (directory / "figures.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def forget(directory: Path) -> None:
        (directory / "figures.json").unlink(missing_ok=True)


def mean_ratio(ours: Figures, baseline: Figures, queries: Iterable[str]) -> float:
    return geometric_mean(time_ratio(ours.hot[query], baseline.hot[query]) for query in queries)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"


@dataclass
class Report:
    queries: dict[int, str]
    systems: dict[str, Figures]

    def summary(self) -> str:
        rows = []
        for name, figures in self.systems.items():
            total = sum(figures.hot[query] for query in self.queries.values())
            ratio = "-"
            if baseline := self.systems.get(BASELINE):
                ratio = f"{mean_ratio(figures, baseline, self.queries.values()):.3g}"
            load, size = f"{figures.load_seconds:.1f} s", megabytes(figures.size_bytes)
            rows.append([name, figures.version, load, size, f"{total:.2f} s", ratio])
        return table(["system", "version", "load", "size", "all queries, hot", "against DuckDB"], rows)

    def times(self, with_cpu: bool) -> str:
        """In milliseconds."""
        columns: dict[str, dict[str, float]] = {}
        for name, figures in self.systems.items():
            columns |= {f"{name} first": figures.first, f"{name} hot": figures.hot}
            if with_cpu:
                columns[f"{name} CPU"] = figures.hot_cpu
        header = ["query", *columns]
        rows = [[f"Q{n}", *(_milliseconds(c[q]) for c in columns.values())] for n, q in self.queries.items()]
        if (ours := self.systems.get("pgcolumnar")) and (baseline := self.systems.get(BASELINE)):
            header.append("pgcolumnar / duckdb")
            for row, query in zip(rows, self.queries.values(), strict=True):
                row.append(f"{time_ratio(ours.hot[query], baseline.hot[query]):.2f}")
        return table(header, rows)

    def draw(self, path: Path, title: str) -> None:
        from matplotlib.figure import Figure

        styles = {
            "heap": ("#8c8c8c", "s"),
            "pgcolumnar": ("#0072b2", "o"),
            "duckdb": ("#e69f00", "D"),
            "clickhouse": ("#009e73", "^"),
        }
        figure = Figure(figsize=(12, 4.5), layout="constrained")
        axes = figure.subplots()
        labels = list(map(str, self.queries))
        for name, figures in self.systems.items():
            color, marker = styles[name]
            times = [figures.hot[query] * 1000 for query in self.queries.values()]
            axes.plot(labels, times, marker, color=color, label=name, zorder=3 + (name == "pgcolumnar"))
        axes.set(title=title, xlabel="query", ylabel="hot time in ms (lower is better)", yscale="log")
        axes.margins(x=0.015)
        axes.grid(alpha=0.25)
        figure.legend(loc="outside lower center", ncols=len(self.systems), frameon=False)
        figure.savefig(path, dpi=110)
