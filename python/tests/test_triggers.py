"""`--snapshot-when` and `--snapshot-slower-than`."""

import time
from pathlib import Path

import pytest
from probing import ichno, needs_root
from running import finish, session, values, wait_until
from traces import answer, printed

pytestmark = pytest.mark.alone

MARGINS = ["--snapshot-before=400ms", "--snapshot-after=400ms"]
QUIET = 1.2
TRIGGERS = {
    "when": ["--snapshot-when", 'pp() == "app:reply" && id % 10 == 5'],
    "span": ["--snapshot-slower-than=90ms"],
    "named": ["--snapshot-slower-than=app:req*=90ms"],
    "pair": ["--snapshot-slower-than=90ms", "--from=app:request_begin", "--to=app:reply"],
}


def incident(server, tens):
    """The request that ends in 5 is slow, and those beside it are near it in time."""
    server.order("request", tens + 1, 0)
    time.sleep(QUIET)
    for ones, us in [(4, 0), (5, 100_000), (6, 0)]:
        server.order("request", tens + ones, us)
    time.sleep(QUIET)


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_the_time_around_each_occurrence_is_kept_up_to_the_limit(world, trigger):
    options = [*TRIGGERS[trigger], *MARGINS, "--snapshot-limit=2"]
    session("create", "s", "-o", "s", *options)
    session("start")
    server = world.serve()
    for tens in [10, 20, 30]:
        incident(server, tens)
    said = session("destroy").stderr
    assert "3 occurrences took 2 snapshots" in said
    snapshots = sorted(Path("s").iterdir())
    assert [values(path, "app:reply", "id") for path in snapshots] == [[14, 15, 16], [24, 25, 26]]


@needs_root
def test_a_recording_keeps_the_kernels_events_of_a_slow_call(world, tmp_path):
    server = world.serve()
    options = ["-f", "handle", "--sched", "--syscalls", "--snapshot-slower-than=handle=90ms"]
    recorder = world.ichno("record", "-x", server.pid, "-o", "t", *options, *MARGINS, before=[])
    wait_until(lambda: server.order("request", 0, 100_000) or any(tmp_path.rglob("t/*/stream_*")))
    time.sleep(QUIET)
    incident(server, 10)
    said = finish(recorder)
    assert [number for number in values("t", "app:reply", "id") if number] == [14, 15, 16]
    kept = len(printed("t"))
    assert f"{kept:,} events kept" in said
    [handle] = [
        group
        for group in answer("latency", "--calls", "--why", "t")["groups"]
        if group["key"] == {"function": "handle"}
    ]
    assert handle["why"]["causes"][0]["syscall"] == "clock_nanosleep"


def test_a_trigger_that_cannot_fire_says_why(world, servers):
    def record(name, *options, status=0):
        words = ["record", "-o", name, *options, "--", servers["own"]]
        return ichno(*words, input="tick 3\n", status=status).stderr

    assert "`seq`" in record("a", "--snapshot-when", "sek > 1")
    assert "none could be slow" in record("b", "--snapshot-slower-than=1ms")
    assert "expected" in record("c", "--snapshot-when", "seq >", status=1)
    assert "overwrite" in record("d", "--snapshot-when", "seq > 1", "--mode=block", status=2)
    assert "could not fire" not in record("e", "--snapshot-when", "seq > 1")
    assert values("e") == [0, 1, 2]
