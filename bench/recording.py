"""`ichno record` beside LTTng-UST, both writing to disk."""

import json
import shutil
import statistics
import time
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, median_seconds, output
from .traces import build_workload, record_with_lttng

EVENTS = 5_000_000
ROUNDS = 5
# What `scripts/lttng-record` gives LTTng.
AS_LTTNG = "--mode block --buffer-size 8M"


def build_native(folder: Path) -> Path:
    output([ICHNO, "sdk", "--prefix", folder], quiet=True)
    flags = output(["pkg-config", "--cflags", "--libs", folder / "lib/pkgconfig/ichno.pc"]).split()
    source, program = ROOT / "bench/native/native.c", folder / "native"
    # A loop of three instructions takes twice as long where it happens to cross a cache line.
    output(["cc", "-O2", "-falign-loops=64", source, "-o", program, "-pthread", *flags])
    return program


def record(trace: Path, options: str, command: Command) -> str:
    shutil.rmtree(trace, ignore_errors=True)
    return output([ICHNO, "record", "-o", trace, *options.split(), "--", *command], quiet=True)


def counts(trace: Path) -> tuple[int, int]:
    info = json.loads(output([ICHNO, "info", "--json", trace]))
    return info["events"], info["lost_events"]


def cost(report: Report, trace: Path, programs: list[Path], event: str, threads: int) -> None:
    """The tracers take turns, so that a machine whose speed drifts affects all alike."""
    workload, native = programs
    arguments = [str(threads), str(EVENTS)]
    rounds = []
    for _ in range(ROUNDS):
        shutil.rmtree(trace, ignore_errors=True)
        figures = [record_with_lttng(trace, "-", [workload, event, *arguments])]
        for program in programs:
            figures.append(record(trace, AS_LTTNG, [program, event, *arguments]))
            assert counts(trace) == (threads * EVENTS, 0)
        rounds.append([*figures, output([native, "clock", *arguments])])
    lttng, stand_in, own, clock = (
        statistics.median(map(float, column)) for column in zip(*rounds, strict=True)
    )
    for name, ours, target in [("ichno.h", own, 4), ("LTTng binary", stand_in, 3)]:
        detail = f"{ours:.1f} ns against {lttng:.0f} ns; the clock alone {clock:.1f} ns"
        report.at_least(f"{event}, {name}, {threads} thread(s)", lttng / ours, target, "x", detail)
    report.at_most(
        f"{event}, ichno.h beside the clock, {threads} thread(s)", own / clock, 1.25, "x"
    )

    if threads == 1:
        size = sum(file.stat().st_size for file in trace.rglob("*") if file.is_file())
        report.at_most(f"{event}, size", size / EVENTS, {"tick": 10, "request": 30}[event], " B")


def run(folder: Path, report: Report) -> None:
    workload, native, trace = build_workload(folder), build_native(folder), folder / "trace"
    for event in ["tick", "request"]:
        for threads in [1, 2]:
            cost(report, trace, [workload, native], event, threads)

    disabled = record(trace, "--loglevel info", [native, "disabled", "1", str(10**9)])
    report.at_most("disabled tracepoint", float(disabled), 1, " ns")

    flood = 100_000_000
    start = time.perf_counter()
    record(folder / "flood", "", [native, "tick", "1", str(flood)])
    rate = flood / (time.perf_counter() - start)
    kept, lost = counts(folder / "flood")
    assert kept + lost == flood
    report.at_least("one thread, default settings", rate / 1e6, 20, " M/s")
    report.at_most(f"events lost, of {flood:,}", lost, 0, "")

    brief: Command = [workload, "tick", "1", "1"]
    fresh: Command = ["sh", "-c", '"$@" 2>&- && rm -r "$0"', folder / "brief"]
    recorded = median_seconds([*fresh, ICHNO, "record", "-o", folder / "brief", *brief], runs=31)
    plain = median_seconds([*fresh, "mkdir", folder / "brief"], runs=31)
    report.at_most("a whole recording of one LTTng event", 1000 * (recorded - plain), 10, " ms")
