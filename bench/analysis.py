"""Each analysis beside Babeltrace, which merely decodes."""

import shutil
from pathlib import Path

from .measure import ICHNO, Command, Report, median_seconds, peak_megabytes, seconds
from .traces import record_benchmark

ANALYSES = {
    "check": ["check"],
    "latency --period": ["latency", "--period", "bench:*"],
    "latency --from --to": ["latency", "--from", "bench:tick", "--to", "bench:batch"],
    "latency --match --by": [
        *["latency", "--from", "bench:request", "--to", "bench:sample"],
        *["--match", "vtid", "--across-threads", "--by", "path"],
    ],
    "info --where": ["info", "--where", 'status != 200 && path =~ "^/api"'],
}


def run(folder: Path, report: Report) -> None:
    trace = record_benchmark(folder)
    peer = seconds(["babeltrace2", "-o", "dummy", trace])
    for name, words in ANALYSES.items():
        ours = median_seconds([ICHNO, *words, trace])
        target = 25 if "--match" in words else 15
        report.at_least(name, peer / ours, target, "x", f"{ours:.3f} s against {peer:.1f} s")
    shutil.rmtree(trace)
    trace = record_benchmark(folder, times=10)
    commands: list[Command] = [[ICHNO, *words, trace] for words in ANALYSES.values()]
    report.at_most("peak memory, ten times", max(map(peak_megabytes, commands)), 128, " MB")
