"""The Python package beside Debian's `bt2`."""

import shutil
import statistics
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, output, peak_megabytes
from .traces import record_benchmark

OURS = ROOT / "target/python-release/bin/python"
DEBIAN = "/usr/bin/python3"
LOOPS = ROOT / "bench/clients/loops.py"

# PyArrow imports pandas, if it is installed, at its first table. That is no part of reading.
ARROW = """
import sys, time, ichno, pandas, pyarrow
for _ in range(2):
    start = time.perf_counter()
    tables = [pyarrow.table(table) for table in ichno.open(sys.argv[1]).tables().values()]
    print(sum(map(len, tables)) / (time.perf_counter() - start))
    del tables
"""


def loop(report: Report, trace: Path, name: str, events: int, target: int) -> None:
    """The peer takes a twentieth of the events."""

    def run(python: Command, count: int) -> tuple[float, str]:
        seconds, check = output([*python, LOOPS, name, trace, str(count)]).split()
        return float(seconds), check

    compat: Command = [OURS, "-m", "ichno.compat"]
    rounds = [(run(compat, events)[0], *run([DEBIAN], events // 20)) for _ in range(3)]
    assert run(compat, events // 20)[1] == rounds[0][2], "the two loops disagree"
    ours, theirs = statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)
    detail = f"{1e9 * ours:.0f} ns against {1e9 * theirs:.0f} ns"
    report.at_least(f"a client's loop, {name}", theirs / ours, target, "x", detail)


def parquet(report: Report, name: str, trace: Path) -> None:
    folder = trace.with_name("parquet")
    peak = peak_megabytes([ICHNO, "export", "--to", "parquet", "-o", folder, trace])
    report.at_most(f"Parquet export, {name}", peak, 256, " MB")
    shutil.rmtree(folder)


def run(folder: Path, report: Report) -> None:
    output([ROOT / "scripts/install-python", "release"])
    trace = record_benchmark(folder)
    loop(report, trace, "arithmetic", 3_000_000, 30)
    loop(report, trace, "dictionaries", 500_000, 15)
    loop(report, trace, "version_1", 1_000_000, 15)
    rounds = [map(float, output([OURS, "-c", ARROW, trace]).split()) for _ in range(5)]
    first, second = (statistics.median(rates) / 1e6 for rates in zip(*rounds, strict=True))
    detail = f"{second:.1f} the second time"
    report.at_least("all tables into Arrow, in a new process", first, 25, "M/s", detail)
    parquet(report, "benchmark", trace)
    parquet(report, "ten times", record_benchmark(folder, times=10))
