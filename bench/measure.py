"""What the benchmarks share: settings, clocks, a memory gauge and Markdown tables."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.cluster import Cluster, Connection

# Added to both sides of a ratio, so that queries of a few microseconds do not decide the mean.
FLOOR_SECONDS = 0.001
# For the benchmarks that compare with DuckDB.
SERVER_SETTINGS = {"shared_buffers": "4GB", "work_mem": "256MB", "max_wal_size": "8GB"}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def seconds(connection: Connection, sql: str) -> float:
    return timed(lambda: connection.execute(sql))


def time_ratio(ours: float, baseline: float, floor: float = FLOOR_SECONDS) -> float:
    return (ours + floor) / (baseline + floor)


def pgbench_rate(cluster: Cluster, database: str, *options: str, script: str = "") -> float:
    """Transactions per second."""
    source = ["--file=-"] if script else []
    output = cluster.run("pgbench", "--no-vacuum", *options, *source, database, stdin=script)
    return float(re.findall(r"tps = ([\d.]+)", output)[-1])


def cpu_seconds(pid: int) -> float:
    """The time that all of a process's threads, past and present, have spent on a processor."""
    return time.clock_gettime(~pid << 3 | 2)  # Linux's clock_getcpuclockid(3), which Python lacks


def hot_times(run: Callable[[], Any], pid: int, tries: int) -> tuple[float, float]:
    """The best wall and processor time of the runs after the first."""
    times = []
    for _ in range(tries):
        start, cpu_start = time.perf_counter(), cpu_seconds(pid)
        run()
        times.append((time.perf_counter() - start, cpu_seconds(pid) - cpu_start))
    return min(wall for wall, _ in times[1:]), min(cpu for _, cpu in times[1:])


def fetch(connection: Any, sql: str) -> Sequence[Sequence[Any]]:
    return list(connection.execute(sql).fetchall())


def peak_private_bytes(connection: Connection, sql: str) -> int:
    """The backend's peak memory during a statement. VmHWM would count the shared buffers that it touches."""
    status, done, samples = Path(f"/proc/{connection.info.backend_pid}/status"), threading.Event(), [0]

    def sample() -> None:
        while not done.wait(0.005):
            samples.extend(int(size) * 1024 for size in re.findall(r"RssAnon:\s*(\d+)", status.read_text()))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        connection.execute(sql)
    finally:
        done.set()
        sampler.join()
    return max(samples)


def megabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:,.{1 if size_bytes < 1e8 else 0}f} MB"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else os.uname().machine}, {memory_gib:.0f} GiB"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown that also reads well in a terminal: labels on the left, figures on the right."""
    lines = [header, *rows]
    widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in padded)
