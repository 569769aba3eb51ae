"""Records the server with planted causes, and reads what `latency --why` says of it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from probing import compiled, ichno, is_on_host
from traces import answer

SOURCES = ["--sched", "--syscalls", "--sample", "-f", "handle_request"]
STATES = ["running", "runnable", "blocked", "interrupted", "unknown"]
TRIES = 5


@dataclass
class Run:
    trace: object
    planted_ns: int
    cpu_ns: int
    summary: str
    # A virtual machine's pauses count as running in a trace, but not on a thread's own CPU clock.
    stolen_ns: int

    def why(self):
        """Of all requests together, whose states and causes must each add up to their time."""
        [group] = answer("latency", "--calls", "--why", self.trace)["groups"]
        why = group["why"]
        assert group["count"] == 100
        assert sum(why[f"{state}_ns"] or 0 for state in STATES) == group["total_ns"]
        assert sum(cause["ns"] for cause in why["causes"]) == group["total_ns"]
        return why | {"total_ns": group["total_ns"]}


def stolen_ns():
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def server(folder):
    return compiled(folder, "causes.c", "-O2", "-g")


def lacks_switches(trace):
    return any(thread["runs_set_aside"] for thread in answer("sched", trace)["threads"])


def record(folder, cause, sources=SOURCES, wrapper=(), before=()):
    """Some hosts' kernels now and then leave out a switch, and a planted cause is then unknown.

    A guest's kernel never does, so it gets one try: a recorder that drops switches fails there.
    """
    for _ in range(TRIES):
        run = record_once(folder, cause, sources, wrapper, before)
        if not (is_on_host() and "--sched" in sources and lacks_switches(run.trace)):
            return run
        shutil.rmtree(run.trace)
    raise AssertionError(f"each of {TRIES} recordings lacks a switch of the server")


def record_once(folder, cause, sources, wrapper, before):
    command = [*wrapper, server(folder), cause]
    stolen = stolen_ns()
    run = ichno("record", *sources, "-o", "trace", "--", *command, before=before, cwd=folder)
    return Run(folder / "trace", *map(int, run.stdout.split()), run.stderr, stolen_ns() - stolen)


def time_of(causes, state=None, by=None, syscall=None, under=None):
    def matches(cause):
        return (
            state in (None, cause["state"])
            and by in (None, (cause["by"] or {}).get("name"))
            and syscall in (None, cause["syscall"])
            and (under is None or under in (cause["stack"] or []))
        )

    return sum(cause["ns"] for cause in causes if matches(cause))


def meanwhile(causes, by):
    woken = [cause for cause in causes if (cause["by"] or {}).get("name") == by]
    return [inner for cause in woken for inner in cause.get("meanwhile", [])]


def foreign_time(causes):
    """What interrupts and the machine's other work have added, to the thread and to its wakers."""
    kinds = [(cause, (cause["by"] or {}).get("kind")) for cause in causes]
    return sum(
        cause["ns"]
        if cause["state"] in ("unknown", "interrupted")
        or (cause["state"] == "runnable" and kind in ("outsider", "idle"))
        else foreign_time(cause.get("meanwhile", []))
        for cause, kind in kinds
    )


def assert_share(found_ns, run, why):
    """The share is the program's own within five points, though its clock may also count other work."""
    foreign_ns, slack_ns = foreign_time(why["causes"]), why["total_ns"] / 20 + run.stolen_ns
    assert run.planted_ns > max(why["total_ns"] / 10, why["unknown_ns"])
    assert -slack_ns <= run.planted_ns - found_ns <= slack_ns + foreign_ns, (
        found_ns,
        foreign_ns,
        run,
    )
