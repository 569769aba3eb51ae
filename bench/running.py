"""Attaching, following, sessions and `ichno env`."""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .measure import ICHNO, ROOT, Command, Report, median_seconds, medians, output
from .recording import build_native
from .traces import build_workload, record_with_lttng

PROGRAMS = ROOT / "python/tests/programs"
ROUNDS = 21
IDLE_SECONDS = 20
FLIGHT_SECONDS = 30
# It prints the time of its first command. The daemon and the program are running by then.
LTTNG_ATTACH = """(echo pace 1 100; sleep 2) | "$0" >/dev/null &
sleep 1; date +%s%N
lttng -q create late -o "$1"; lttng -q enable-event -u app:tick; lttng -q start
sleep 0.2; lttng -q destroy; lttng -q set-session workload; wait"""


def build_servers(folder: Path) -> tuple[Path, Path]:
    """With ichno's tracepoints, and with LTTng's."""
    flags = output(["pkg-config", "--cflags", "--libs", folder / "lib/pkgconfig/ichno.pc"]).split()
    own, lttng = folder / "serving", folder / "serving-lttng"
    compiler: Command = ["cc", "-O2", "-pthread", PROGRAMS / "serving.c", "-o"]
    output([*compiler, own, *flags])
    output([*compiler, lttng, "-DLTTNG", f"-I{PROGRAMS}", "-llttng-ust"])
    return own, lttng


@contextmanager
def running(command: Command, orders: str = "") -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin
        print(orders, file=process.stdin, flush=True)
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def session(trace: Path, *options: str) -> Iterator[int]:
    """Runs a session that records into `trace`, and yields the id of its process."""
    shutil.rmtree(trace, ignore_errors=True)
    output([ICHNO, "session", "create", "bench", "-o", trace, *options])
    try:
        output([ICHNO, "session", "start"], quiet=True)
        yield json.loads(output([ICHNO, "session", "list", "--json"]))["sessions"][0]["pid"]
    finally:
        output([ICHNO, "session", "destroy"], quiet=True)


def first_event_ns(trace: Path) -> int:
    lines = output([ICHNO, "print", "--json", "-e", "app:tick", trace]).splitlines()
    return int(json.loads(lines[0])["time_ns"])


def attaching(report: Report, folder: Path, own: Path, lttng: Path) -> None:
    peer, trace = folder / "peer", folder / "attached"
    start = record_with_lttng(peer, "-", ["sh", "-c", LTTNG_ATTACH, lttng, peer / "late"])
    detail = f"LTTng {(first_event_ns(peer / 'late') - int(start)) / 1e6:.0f} ms"
    servers: dict[str, Command] = {"ichno.h": [own], "LTTng binary": [ICHNO, "env", "--", lttng]}
    for name, command in servers.items():
        delays = []
        with running(command, "pace 1 100") as server:
            time.sleep(0.2)
            for _ in range(ROUNDS):
                shutil.rmtree(trace, ignore_errors=True)
                begin = time.time_ns()
                words: Command = [ICHNO, "record", "-x", str(server.pid), "--for=100ms"]
                output([*words, "-o", trace], quiet=True)
                delays.append((first_event_ns(trace) - begin) / 1e6)
        work = f"attach to the first event, {name}"
        report.at_most(work, statistics.median(delays), 50, " ms", detail)


def following(report: Report, trace: Path, own: Path) -> None:
    for name, pause_us, count in [("steady", 7_000, 500), ("after a silence", 430_000, 20)]:
        follow: Command = [ICHNO, "print", "--follow", "--json", "-e", "app:tick", trace]
        with session(trace), running(follow) as follower:
            assert follower.stdout
            time.sleep(1)
            with running([own], f"pace 1 {pause_us}"):
                lines = (follower.stdout.readline() for _ in range(count))
                delays = [-json.loads(line)["time_ns"] + time.time_ns() for line in lines]
        detail = f"the slowest of {count}; the median is {statistics.median(delays) / 1e6:.0f} ms"
        report.at_most(f"event to its line, {name}", max(delays) / 1e6, 100, " ms", detail)


def cpu_ns(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def idling(report: Report, trace: Path, own: Path) -> None:
    with session(trace) as pid, running([own], "tick 10"):
        time.sleep(1)
        before = cpu_ns(pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_ns(pid) - before) / 1e9 / IDLE_SECONDS
    report.at_most("an idle session", 100 * share, 0.1, "%", "of one core")


def anonymous_megabytes(pid: int) -> float:
    """Without the programs' rings, whose size is fixed."""
    [kib] = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024 / 1e6


def flying(report: Report, trace: Path, own: Path, option: str) -> None:
    """Measures how much a flight recorder grows while thousands of programs come and go."""
    sizes = []
    with session(trace, option) as pid:
        for _ in range(2):
            end = time.monotonic() + FLIGHT_SECONDS
            while time.monotonic() < end:
                orders = b"request 1 0\ntick 200000\nrequest 2 20000\n"
                subprocess.run([own], input=orders, stdout=subprocess.DEVNULL, check=True)
            time.sleep(1)
            sizes.append(anonymous_megabytes(pid))
    detail = f"{sizes[0]:.1f} MB, and {sizes[1]:.1f} MB after twice as long"
    report.at_most(f"growth, {option}", sizes[1] - sizes[0], 1, " MB", detail)


def last_number(command: Command) -> float:
    return float(output(command).split()[-1])


def in_turns(commands: list[Command]) -> list[float]:
    return medians(*(partial(last_number, command) for command in commands))


def environment(report: Report, folder: Path, native: Path) -> None:
    [alone] = in_turns([[native, "disabled", "1", str(10**9)]])
    report.at_most("a disabled tracepoint, with no recorder", alone, 1, " ns")

    ticks: Command = [build_workload(folder), "tick", "1", str(10**9)]
    theirs, ours = in_turns([ticks, [ICHNO, "env", "--", *ticks]])
    detail = f"{ours:.1f} ns against {theirs:.1f} ns with LTTng's library"
    report.at_most("a disabled tracepoint of LTTng, under `env`", ours, 1, " ns", detail)

    def start_ms(options: str, program: Command) -> float:
        loop = f'{options}; for i in $(seq 100); do "$@" >/dev/null; done'
        return 10 * median_seconds(["sh", "-c", loop, "sh", *program])

    under = f'eval "$({ICHNO} env)"'
    programs: dict[str, Command] = {"true": ["/bin/true"], "LTTng binary": [*ticks[:3], "1"]}
    for name, program in programs.items():
        detail = f"{start_ms('true', program):.2f} ms without"
        report.row(f"`env`: a start, {name}", f"{start_ms(under, program):.2f} ms", "", "", detail)

    calls = folder / "calls"
    output(["cc", "-O2", ROOT / "bench/native/calls.c", "-o", calls])
    loop: Command = [calls, str(10**8), "framed"]
    plain, dormant = in_turns([loop, [ICHNO, "env", "-f", "framed", "--", *loop]])
    report.row("`env -f`: a dormant call", f"{dormant:.1f} ns", "", "", f"{plain:.1f} ns without")
    with_patches = start_ms(f'eval "$({ICHNO} env -f framed)"', [calls, "1", "framed"])
    report.row("`env -f`: a start", f"{with_patches:.2f} ms", "", "", "")


def run(folder: Path, report: Report) -> None:
    native = build_native(folder)
    own, lttng = build_servers(folder)
    # The sessions must see no program but these.
    os.environ["ICHNO_HOME"] = str(folder)
    attaching(report, folder, own, lttng)
    following(report, folder / "followed", own)
    idling(report, folder / "idle", own)
    for option in ["--mode=overwrite", "--snapshot-slower-than=10s"]:
        flying(report, folder / "flight", own, option)
    environment(report, folder, native)
    del os.environ["ICHNO_HOME"]
