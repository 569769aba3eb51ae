"""Records the server with planted causes, and reads what `latency --why` says of it."""

from dataclasses import dataclass

from probing import compiled, ichno
from traces import answer

SOURCES = ["--sched", "--syscalls", "--sample", "-f", "handle_request"]
STATES = ["running", "runnable", "blocked", "interrupted", "unknown"]


@dataclass
class Run:
    trace: object
    planted_ns: int
    cpu_ns: int
    summary: str

    def why(self):
        """Of all requests together, whose states and causes must each add up to their time."""
        [group] = answer("latency", "--calls", "--why", self.trace)["groups"]
        why = group["why"]
        assert group["count"] == 100
        assert sum(why[f"{state}_ns"] or 0 for state in STATES) == group["total_ns"]
        assert sum(cause["ns"] for cause in why["causes"]) == group["total_ns"]
        return why | {"total_ns": group["total_ns"]}


def server(folder):
    return compiled(folder, "causes.c", "-O2", "-g")


def record(folder, cause, sources=SOURCES, wrapper=(), before=()):
    command = [*wrapper, server(folder), cause]
    run = ichno("record", *sources, "-o", "trace", "--", *command, before=before, cwd=folder)
    return Run(folder / "trace", *map(int, run.stdout.split()), run.stderr)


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


def assert_share(found_ns, run, why):
    """The share is the program's own within five points, and the cause is much of the whole."""
    assert run.planted_ns > why["total_ns"] / 10
    assert abs(found_ns - run.planted_ns) <= why["total_ns"] / 20 + why["unknown_ns"], (
        found_ns,
        run,
    )
    assert why["unknown_ns"] < why["total_ns"] / 5
