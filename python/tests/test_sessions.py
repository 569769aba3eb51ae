"""`ichno session`."""

import os
import signal
import stat
from pathlib import Path

import pytest
from probing import UNPRIVILEGED, ichno, needs_root
from running import each_tracer, is_alive, session, values, wait_until
from traces import answer, command, printed


def status(name="s"):
    [found] = answer("session", "list", name)["sessions"]
    return found


def started(*options, name="s"):
    session("create", name, "-o", name, *options)
    session("start", name)


@each_tracer
def test_it_takes_in_programs_from_before_and_after_its_start(world, tracer):
    early = world.serve(tracer)
    early.order("tick", 5)
    started()
    late = world.serve(tracer)
    early.order("tick", 10)
    late.order("tick", 20)
    session("stop")
    early.order("tick", 100)
    session("start")
    early.order("tick", 1)
    assert "32 events kept, 0 lost" in session("destroy").stderr
    assert values("s") == [*range(5, 15), *range(20), 115]
    assert values("s", "app:init", "handle") == [77]
    assert answer("check", "s")["findings"] == []
    assert answer("session", "list")["sessions"] == []


@each_tracer
def test_rules_change_while_it_records(world, tracer):
    server = world.serve(tracer)
    session("create", "s", "-o", "s")
    session("enable", "-e", "app:tick", "--where", "seq % 2 == 0")
    session("start")
    server.order("tick", 6)
    server.order("request", 1, 0)
    session("enable", "--loglevel", "warning")
    server.order("request", 2, 0)
    session("disable", "-e", "app:tick")
    server.order("tick", 6)
    assert status()["enabled"] == ["-e * --exclude app:tick --loglevel 4"]
    session("destroy")
    found = [(event["name"], *event["fields"].values()) for event in printed("s")]
    assert found == [("app:tick", 0), ("app:tick", 2), ("app:tick", 4), ("app:reply", 2, "/health")]


@each_tracer
def test_two_sessions_record_one_program(world, tracer):
    server = world.serve(tracer)
    started(name="a")
    server.order("tick", 3)
    started(name="b")
    server.order("tick", 3)
    assert "several sessions" in session("stop", status=1).stderr
    session("destroy", "a")
    server.order("tick", 3)
    session("destroy", "b")
    assert (values("a"), values("b")) == (list(range(6)), list(range(3, 9)))


@pytest.mark.parametrize("way", ["dormant", pytest.param("kernel", marks=needs_root)])
def test_a_stop_takes_the_probes_off(world, way):
    server = world.serve("own", *(["-f", "work"] if way == "dormant" else []))

    def control(*words):
        ichno("session", *words, before=UNPRIVILEGED if way == "dormant" else [])

    control("create", "s", "-o", "s", "-x", server.pid)
    control("enable", "-f", "work")
    for action, count in [("start", 3), ("stop", 100), ("start", 4)]:
        control(action)
        server.order("tick", count)
    control("destroy")
    assert len(printed("s")) == 14
    assert [finding["kind"] for finding in answer("check", "s")["findings"]] == ["unprobed"]


def test_each_chunk_is_a_whole_trace_with_the_start_up_events(world):
    started("--keep", "app:init")
    server = world.serve()
    chunks = []
    for _ in range(3):
        server.order("tick", 100)
        chunks.append(session("rotate").stdout.strip())
    for number, chunk in enumerate(chunks):
        assert values(chunk) == list(range(100 * number, 100 * number + 100))
        assert values(chunk, "app:init", "handle") == [77]
        kinds = [finding["kind"] for finding in answer("check", chunk)["findings"]]
        assert kinds == (["late-start"] if number else [])
    session("destroy")
    assert (values("s"), values("s", "app:init", "handle")) == (list(range(300)), [77])


def test_a_snapshot_has_the_newest_events_and_the_start_up_events(world):
    started("--mode=overwrite", "--buffer-size=1M", "--keep=app:init")
    server = world.serve()
    for total in [300_000, 600_000]:
        for _ in range(30):
            server.order("tick", 10_000)
        snapshot = session("snapshot").stdout.strip()
        numbers = values(snapshot)
        assert numbers == list(range(total - len(numbers), total))
        assert 10_000 < len(numbers) < 300_000
        assert values(snapshot, "app:init", "handle") == [77]
    kept = sum(len(printed(path)) for path in Path("s").iterdir())
    assert (status()["kept"], status()["lost"]) == (kept, 0)
    assert "no trace to rotate" in session("rotate", status=1).stderr


def test_a_killed_session_loses_nothing_written_and_is_in_nobodys_way(world):
    server = world.serve()
    started()
    server.order("tick", 100)
    killed = status()
    assert killed["kept"] == 100
    os.kill(killed["pid"], signal.SIGKILL)
    wait_until(lambda: not is_alive(killed["pid"]))
    server.order("tick", 1_000_000)
    assert answer("session", "list")["sessions"] == []
    started()
    server.order("tick", 2)
    session("destroy")
    [archive] = Path("s/archives").iterdir()
    assert (values(archive), values("s/ust")) == (list(range(100)), [1_000_100, 1_000_101])


def test_a_folder_of_other_files_is_not_taken_for_an_earlier_trace(world):
    Path("s/kernel").mkdir(parents=True)
    Path("s/kernel/main.c").write_text("int main;")
    session("create", "s", "-o", "s")
    assert "holds other files" in session("start", status=1).stderr
    assert [str(path) for path in Path("s").rglob("*")] == ["s/kernel", "s/kernel/main.c"]


def test_a_signal_ends_a_session_cleanly(world):
    server = world.serve()
    started()
    server.order("tick", 10)
    pid = status()["pid"]
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_alive(pid))
    assert (values("s"), answer("check", "s")["findings"]) == (list(range(10)), [])


def test_only_its_user_can_reach_a_session(world):
    started()
    for path in Path("ICHNO_HOME").glob("ichno-*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    [folder] = Path("ICHNO_HOME").glob("*.sessions")
    folder.chmod(0o755)
    assert "another user can enter it" in session("list", status=1).stderr
    folder.chmod(0o700)


def test_mistakes_get_a_message_and_change_nothing(world):
    assert "no session `s`" in session("start", "s", status=1).stderr
    session("create", "s", "-o", "s")
    for words, expected in [
        (["create", "s", "-o", "t"], "exists already"),
        (["create", "t", "-o", "s"], "another session writes to"),
        (["create", "a/b", "-o", "t"], "a session's name"),
        (["create", "t", "-o", "/proc/none"], "cannot make"),
        (["enable", "--where", "seq >"], "expected"),
        (["stop"], "not recording"),
        (["snapshot"], "never been started"),
    ]:
        assert expected in session(*words, status=1).stderr
    session("start")
    for words, expected in [
        (["start"], "recording already"),
        (["enable", "-f", "work"], "only before"),
        (["enable", "--syscalls"], "CAP_"),
        (["snapshot"], "has no snapshots"),
    ]:
        assert expected in session(*words, status=1).stderr
    assert (status()["state"], status()["enabled"]) == ("recording", ["-e *"])


@needs_root
def test_the_kernels_events_follow_the_sessions_programs(world):
    server = world.serve()
    ichno("session", "create", "s", "-o", "s")
    ichno("session", "start")
    server.order("tick", 1)
    wait_until(lambda: status()["kept"] == 1)
    ichno("session", "enable", "--sched", "--syscalls=clock_nanosleep")
    server.order("request", 1, 20_000)
    ichno("session", "disable", "--sched", "--syscalls")
    server.order("request", 2, 1000)
    ichno("session", "destroy")
    [call] = printed("s", "-e", "syscall_entry_*")
    assert call["context"]["pid"] == server.pid
    [group] = answer("latency", "--calls", "--why", "s")["groups"]
    assert group["why"]["causes"][0]["syscall"] == "clock_nanosleep"


def test_a_filter_that_comes_later_holds_for_functions_that_were_hit_before(world):
    server = world.serve("own", "-f", "work")
    session("create", "s", "-o", "s")
    session("enable", "-f", "work")
    session("start")
    wait_until(
        lambda: (
            server.order("tick", 1) or "ichno:return" in command("print", "s", check=False).stdout
        )
    )
    words = ["env", "--", "lttng", "track", "-u", "-s", "s", "--vpid=1"]
    ichno(*words, before=UNPRIVILEGED)
    server.order("tick", 5000)
    session("destroy")
    assert len(printed("s", "-e", "ichno:return")) < 5000
