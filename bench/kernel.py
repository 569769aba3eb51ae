"""The kernel's events beside the least that BPF can do, and samples beside perf. It needs root."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, median_seconds, medians, output, side_by_side
from .probing import cost

CALLS = "2000000"
REQUESTS = "20000"


def recorded(trace: Path, *arguments: str | Path) -> float:
    shutil.rmtree(trace, ignore_errors=True)
    return cost([ICHNO, "record", "-o", trace, *arguments])


def beside_a_recording(trace: Path, program: Path) -> float:
    shutil.rmtree(trace, ignore_errors=True)
    command: Command = [ICHNO, "record", "-o", trace, "--syscalls", "--", "sh", "-c", "echo; cat"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as recorder:
        assert recorder.stdout and recorder.stdout.readline()
        return cost([program, "alone", CALLS])


def system_calls(report: Report, folder: Path) -> None:
    program, trace = folder / "syscalls", folder / "calls"
    ring, empty, outside, ours = medians(
        lambda: cost([program, "ring", CALLS]),
        lambda: cost([program, "empty", CALLS]),
        lambda: beside_a_recording(trace, program),
        lambda: recorded(trace, "--syscalls", "--", program, "alone", CALLS),
    )
    detail = f"{ours:.0f} ns against {ring:.0f} ns"
    report.at_most("a traced system call, of the minimal program's", ours / ring, 1.25, "x", detail)
    detail = f"{outside:.0f} ns against {empty:.0f} ns"
    report.at_most(
        "a call outside the target, beyond an empty one", outside - empty, 20, " ns", detail
    )
    summary = json.loads(output([ICHNO, "info", "--json", trace], quiet=True))
    assert summary["events"] + summary["lost_events"] >= 2 * int(CALLS), summary
    rate = 2e3 / ours if summary["lost_events"] == 0 else 0
    detail = f"{summary['events']:,} kept, {summary['lost_events']:,} lost"
    report.at_least("kernel events kept with none lost", rate, 1, " M/s", detail)


def samples(report: Report, folder: Path) -> None:
    program, trace, data = folder / "busy", folder / "samples", folder / "perf.data"
    perf: Command = [
        "perf",
        "record",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        "1000",
        "--call-graph",
        "dwarf",
    ]
    alone, theirs, ours = medians(
        lambda: cost([program, REQUESTS]),
        lambda: cost([*perf, "-o", data, "--", program, REQUESTS]),
        lambda: recorded(trace, "--sample=1000", "--", program, REQUESTS),
    )
    detail = f"{ours / alone - 1:+.1%} against {theirs / alone - 1:+.1%}"
    report.at_most("a sampled program's time, of that under perf", ours / theirs, 1, "x", detail)
    size = sum(path.stat().st_size for path in trace.rglob("*") if path.is_file())
    detail = f"{size:,} bytes against {data.stat().st_size:,}"
    report.at_least("samples, smaller than perf's by", data.stat().st_size / size, 20, "x", detail)
    ours, theirs = side_by_side(
        [ICHNO, "profile", trace], ["perf", "report", "--stdio", "-i", data]
    )
    detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
    report.at_least("profile, beside perf report", theirs / ours, 10, "x", detail)


def why(report: Report, folder: Path) -> None:
    trace = folder / "requests"
    sources = ["--sched", "--syscalls", "--sample", "-f", "handle_request"]
    recorded(trace, *sources, "--", folder / "busy", "100000", "talks")
    for measure in ["--calls", "--syscalls"]:
        plain = median_seconds([ICHNO, "latency", measure, trace])
        explained = median_seconds([ICHNO, "latency", measure, "--why", trace])
        detail = f"{explained * 1e3:.0f} ms against {plain * 1e3:.0f} ms"
        report.at_most(f"latency {measure} --why, of plain", explained / plain, 2, "x", detail)


def run(folder: Path, report: Report) -> None:
    if os.geteuid() != 0:
        print("this suite needs root, and is left out")
        return
    for name in ["syscalls", "busy"]:
        source = ROOT / f"bench/native/{name}.c"
        subprocess.run(["cc", "-O2", "-g", "-pthread", source, "-o", folder / name], check=True)
    system_calls(report, folder)
    samples(report, folder)
    why(report, folder)
