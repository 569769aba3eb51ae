"""The Python package beside Debian's `bt2`."""

import shutil
import statistics
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, output, peak_megabytes
from .traces import record_benchmark

OURS = ROOT / "target/python-release/bin/python"
DEBIAN = "/usr/bin/python3"
EVENTS = 10_000_000

LOOP = """
import itertools, sys, time, bt2
def loop(count):
    total = 0
    for message in itertools.islice(bt2.TraceCollectionMessageIterator(sys.argv[1]), count):
        if type(message) is bt2._EventMessageConst:
            event = message.event
            total += len(event.name) + message.default_clock_snapshot.ns_from_origin + int(FIELD)
    return total
start, check = time.perf_counter(), loop(int(sys.argv[2]))
print((time.perf_counter() - start) / int(sys.argv[2]), check)
"""

ARROW = """
import sys, time, ichno, pyarrow
for _ in range(6):
    start = time.perf_counter()
    tables = [pyarrow.table(table) for table in ichno.open(sys.argv[1]).tables().values()]
    print(sum(map(len, tables)) / (time.perf_counter() - start))
    del tables
"""


def loop(report: Report, folder: Path, trace: Path, field: str) -> None:
    script = folder / "loop.py"
    script.write_text(LOOP.replace("FIELD", field))

    def run(python: Command, count: int) -> tuple[float, str]:
        seconds, check = output([*python, script, trace, str(count)]).split()
        return float(seconds), check

    compat: Command = [OURS, "-m", "ichno.compat"]
    rounds = [(run(compat, EVENTS)[0], *run([DEBIAN], 300_000)) for _ in range(3)]
    assert run(compat, 300_000)[1] == rounds[0][2], "the two loops disagree"
    ours, theirs = statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)
    detail = f"{1e9 * ours:.0f} ns against {1e9 * theirs:.0f} ns"
    report.at_least(f"bt2 loop, {field}", theirs / ours, 20, "x", detail)


def parquet(report: Report, name: str, trace: Path) -> None:
    folder = trace.with_name("parquet")
    peak = peak_megabytes([ICHNO, "export", "--to", "parquet", "-o", folder, trace])
    report.at_most(f"Parquet export, {name}", peak, 256, " MB")
    shutil.rmtree(folder)


def run(folder: Path, report: Report) -> None:
    output([ROOT / "scripts/install-python", "release"])
    trace = record_benchmark(folder)
    loop(report, folder, trace, "event['vtid']")
    loop(report, folder, trace, "event.common_context_field['vtid']")
    first, *rates = map(float, output([OURS, "-c", ARROW, trace]).split())
    detail = f"{first / 1e6:.1f} in a new process"
    report.at_least("all tables into Arrow", statistics.median(rates) / 1e6, 20, "M/s", detail)
    parquet(report, "benchmark", trace)
    parquet(report, "ten times", record_benchmark(folder, times=10))
