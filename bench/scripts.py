"""Scripts at the kernel's probe points, beside hand-written BPF and bpftrace. It needs root."""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, medians, output
from .probing import cost

CALLS = 2_000_000
GUEST_CALLS = 100_000
OURS = {
    "count": """global calls
probe syscall_any { if (pid() == target()) calls[name]++ }
probe end { println("seen ", calls["getppid"]) }""",
    "histogram": """global start, spent
probe syscall_any { if (pid() == target()) start[tid()] = gettimeofday_ns() }
probe syscall_any.return {
  if (pid() != target() || !(tid() in start)) next
  spent <<< gettimeofday_ns() - start[tid()]
  delete start[tid()]
}
probe end { println("seen ", @count(spent) / 1000 * 1000); print(@hist_log(spent)) }""",
}
BPFTRACE = {
    "count": "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[args->id] = count() }",
    "histogram": """tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @start[tid] = nsecs }
tracepoint:raw_syscalls:sys_exit /pid == cpid && @start[tid]/ {
  @ = hist(nsecs - @start[tid]); delete(@start[tid]) }""",
}
IN_GUEST = """mount -t tracefs none /sys/kernel/tracing
mount -t debugfs none /sys/kernel/debug
for round in 1 2 3; do
  {ichno} probe {work}.stp -c './syscalls alone {calls}'
  /usr/bin/bpftrace {work}.bt -c './syscalls alone {calls}'
done"""


def beside_hand_written(report: Report, folder: Path, work: str) -> None:
    program = folder / "syscalls"
    script: Command = [ICHNO, "probe", folder / f"{work}.stp", "-c", f"{program} alone {CALLS}"]
    alone, theirs, ours = medians(
        lambda: cost([program, "alone", str(CALLS)]),
        lambda: cost([program, work, str(CALLS)]),
        lambda: cost(script, f"seen {CALLS}\n"),
    )
    detail = f"{ours:.0f} ns against {theirs:.0f} ns; {alone:.0f} ns unprobed"
    report.at_most(f"system calls, {work}, of hand-written BPF", ours / theirs, 1.2, "x", detail)


def beside_bpftrace(report: Report, folder: Path, work: str) -> None:
    """Debian's bpftrace needs tracefs, which only a guest may mount."""
    (folder / f"{work}.bt").write_text(BPFTRACE[work])
    script = IN_GUEST.format(ichno=ICHNO, work=work, calls=GUEST_CALLS)
    runner: Command = ["env", f"ICHNO_COMMAND={ICHNO}", sys.executable, "-B"]
    text = output([*runner, ROOT / "python/tests/guests.py", folder, script, "/usr/bin/bpftrace"])
    costs = [float(number) for number in re.findall(r"cost (\S+)", text)]
    assert len(costs) == 6, text
    assert text.count(f"seen {GUEST_CALLS}\n") == 3, text
    ours, theirs = statistics.median(costs[::2]), statistics.median(costs[1::2])
    detail = f"{ours:.0f} ns against {theirs:.0f} ns, emulated"
    report.at_most(f"system calls, {work}, of bpftrace", ours / theirs, 1.2, "x", detail)


def first_output(point: str, text: str) -> float:
    script = f"probe {point} {{ if (pid() == target()) println({text}) }}"
    start = time.perf_counter()
    command: Command = [ICHNO, "probe", "-e", script, "-c", "sleep 0.5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ichno:
        assert ichno.stdout and ichno.stdout.readline()
        elapsed = time.perf_counter() - start
        ichno.communicate()
    return elapsed * 1e3


def run(folder: Path, report: Report) -> None:
    if os.geteuid() != 0:
        print("this suite needs root, and is left out")
        return
    source = ROOT / "bench/native/syscalls.c"
    subprocess.run(["cc", "-O2", source, "-o", folder / "syscalls"], check=True)
    for work, script in OURS.items():
        (folder / f"{work}.stp").write_text(script)
        beside_hand_written(report, folder, work)
    for point, text in [("syscall.openat", "ppid(), argstr"), ("syscall.*", "name, argstr")]:
        milliseconds = statistics.median(first_output(point, text) for _ in range(7))
        report.at_most(f"first output of {point}", milliseconds, 200, " ms")
    for work in OURS:
        beside_bpftrace(report, folder, work)
