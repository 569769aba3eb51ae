"""`ichno probe` beside bpftrace, and `ichno record --function` beside uftrace."""

import os
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, median_seconds, output
from .recording import counts
from .traces import record_benchmark

ROUNDS = 5
TIMING = """global spent
probe process.function(@1).return { spent <<< gettimeofday_ns() - @entry(gettimeofday_ns()) }
probe end { println("timed ", @count(spent), " ", @avg(spent)) }"""
BPFTRACE = """uprobe:PLACE { @start[tid] = nsecs }
uretprobe:PLACE /@start[tid]/ { @spent = stats(nsecs - @start[tid]); delete(@start[tid]) }"""
LATENCY = """global start, spent
probe event("bench:tick") { start[tid()] = gettimeofday_ns() }
probe event("bench:*") { if (tid() in start) spent <<< gettimeofday_ns() - start[tid()] }
probe event("bench:batch") { delete start[tid()] }
probe end { print(@hist_log(spent)) }"""


def cost(command: Command, expected: str = "") -> float:
    text = output(command, quiet=True)
    assert expected in text, text
    return float(re.findall(r"cost (\S+)", text)[0])


def timed(program: Path, backend: str, function: str, calls: int) -> float:
    run = ["-c", f"{program} {calls} {function}", "--backend", backend]
    return cost([ICHNO, "probe", *run, "-e", TIMING, function], f"timed {calls} ")


def scripts(report: Report, program: Path) -> None:
    for function, calls in [("framed", 200_000), ("bare", 50_000)]:
        script = BPFTRACE.replace("PLACE", f"{program}:{function}")
        peer: Command = ["bpftrace", "-e", script, "-c", f"{program} {calls} {function}"]
        rounds = [
            (
                cost(peer, f"count {calls},"),
                timed(program, "kernel", function, calls),
                timed(program, "patch", function, 1_000_000),
            )
            for _ in range(ROUNDS)
        ]
        theirs, kernel, patch = map(statistics.median, zip(*rounds, strict=True))
        detail = f"ns against {theirs:.0f} ns"
        name = f"timing `{function}`"
        report.at_most(f"{name}, kernel", kernel / theirs, 0.75, "x", f"{kernel:.0f} {detail}")
        report.at_least(f"{name}, patched", theirs / patch, 20, "x", f"{patch:.0f} {detail}")


def first_output(program: Path, backend: str) -> float:
    script = 'probe process.function("framed").return { println(@entry(1)); exit() }'
    start = time.perf_counter()
    command: Command = [ICHNO, "probe", "--backend", backend, "-c", f"{program} 1 x", "-e", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout and b"1\n" in iter(run.stdout.readline, b"")
        return time.perf_counter() - start


def recording(report: Report, folder: Path, program: Path) -> None:
    trace, calls, rounds = folder / "calls-trace", ["2000000", "framed"], []
    for _ in range(ROUNDS):
        shutil.rmtree(trace, ignore_errors=True)
        theirs = cost(
            ["uftrace", "record", "-d", folder / "uftrace", "-P", "framed", program, *calls]
        )
        ours = cost([ICHNO, "record", "-o", trace, "--mode=block", "-f", "framed", program, *calls])
        assert counts(trace)[0] >= 2 * int(calls[0])
        rounds.append((ours, theirs))
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report.at_most(
        "recording a call", ours / theirs, 0.3, "x", f"{ours:.0f} ns against {theirs:.0f} ns"
    )

    source, many = folder / "many.c", folder / "many"
    bodies = (
        f"long f{n}(long n) {{ return n * {n + 3} + {n} ^ 0x5555; }}\n" for n in range(10_000)
    )
    source.write_text("".join(bodies) + "int main(void) { return 0; }")
    output(["cc", "-O2", source, "-o", many])
    # It fails unless all functions were patched, and removes the trace for the next run.
    fresh: Command = [
        "sh",
        "-c",
        '"$@" 2>&1 | grep -q "patched 10,000" && rm -r "$0"',
        folder / "t",
    ]
    whole = median_seconds(
        [*fresh, ICHNO, "record", "-o", folder / "t", "-f", "f?*@many", "--", many]
    )
    report.at_most("a whole recording that patches 10,000 functions", 1000 * whole, 200, " ms")


def run(folder: Path, report: Report) -> None:
    program = folder / "calls"
    output(["cc", "-O2", ROOT / "bench/native/calls.c", "-o", program])
    recording(report, folder, program)
    is_root = os.geteuid() == 0
    if is_root:
        scripts(report, program)
    else:
        print("the kernel's probes and bpftrace need root, and are left out")
    for backend in ["patch", "kernel"] if is_root else ["patch"]:
        wait = statistics.median(first_output(program, backend) for _ in range(ROUNDS))
        report.at_most(f"first output, {backend}", 1000 * wait, 100, " ms")
    replay = median_seconds([ICHNO, "probe", "--trace", record_benchmark(folder), "-e", LATENCY])
    report.at_least("a latency script over a trace", 10 / replay, 20, " M/s")
