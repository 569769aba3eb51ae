"""`ichno print` and `ichno info` beside Babeltrace."""

import json
import shutil
from pathlib import Path

from .measure import ICHNO, Report, median_seconds, output, peak_megabytes, side_by_side
from .traces import record_benchmark, record_kernel, write_kernel_like

COMPARED_LINES = 500_000


def compare(report: Report, name: str, trace: Path, print_target: int) -> None:
    for work, peer, target in [("print", "text", print_target), ("info", "dummy", 80)]:
        ours, theirs = side_by_side([ICHNO, work, trace], ["babeltrace2", "-o", peer, trace])
        detail = f"{ours:.3f} s against {theirs:.1f} s"
        report.at_least(f"{work}, {name}", theirs / ours, target, "x", detail)


def check_same_text(trace: Path) -> None:
    """A ratio means nothing unless both print the same."""

    def first_lines(*words: str | Path) -> list[str]:
        script = f'timeout 60 "$@" | head -n {COMPARED_LINES}'
        return output(["sh", "-c", script, "-", *words]).splitlines()

    ours = first_lines(ICHNO, "print", trace)
    assert len(ours) == COMPARED_LINES
    for own, theirs in zip(ours, first_lines("babeltrace2", trace), strict=True):
        # For an empty string, Babeltrace 2.0 can print that field's text from an earlier event.
        assert own == theirs or '= ""' in own, f"the texts differ:\n{own}\n{theirs}"


def memory(report: Report, name: str, trace: Path) -> None:
    peak = max(peak_megabytes([ICHNO, work, trace]) for work in ["print", "info"])
    report.at_most(f"peak memory, {name}", peak, 128, " MB")


def last_millisecond(report: Report, name: str, trace: Path) -> None:
    begin = json.loads(output([ICHNO, "info", "--json", trace]))["end_ns"] - 1_000_000
    time = median_seconds([ICHNO, "print", "-b", f"{begin // 10**9}.{begin % 10**9:09}", trace])
    report.at_most(f"print the last millisecond, {name}", 1000 * time, 30, " ms")


def run(folder: Path, report: Report) -> None:
    for name, times in [("benchmark", 1), ("ten times", 10)]:
        trace = record_benchmark(folder, times)
        if name == "benchmark":
            check_same_text(trace)
            compare(report, name, trace, 60)
        last_millisecond(report, name, trace)
        memory(report, name, trace)
        shutil.rmtree(trace)

    write_kernel_like(trace, streams=8, packets=40, events_per_packet=30_000)
    check_same_text(trace)
    compare(report, "600 event classes", trace, 45)
    shutil.rmtree(trace)

    kernel = record_kernel(folder)
    check_same_text(kernel)
    compare(report, "lttng-modules", kernel, 40)

    write_kernel_like(trace, streams=2000, packets=2, events_per_packet=3000)
    memory(report, "2,000 stream files", trace)
