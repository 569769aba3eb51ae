"""`-x`: recording, sampling and probing programs that are already running."""

import json
import os
import re
import shutil
import signal
import time
from collections import defaultdict
from pathlib import Path

import pytest
from probing import UNPRIVILEGED, ichno, needs_root
from running import Server, each_tracer, finish, session, values, wait_until
from traces import COMMAND, answer, printed
from watching import mentions, recorded_returns

pytestmark = pytest.mark.alone


def threads_of(server):
    return len(os.listdir(f"/proc/{server.pid}/task"))


@each_tracer
def test_a_program_is_attached_to_left_and_attached_to_again(world, tracer, tmp_path):
    server = world.serve(tracer)
    for turn in range(3):
        server.order("tick", 10)
        trace = tmp_path / f"trace-{turn}"
        recorder = world.attach(server, trace)
        server.order("tick", 1000)
        assert threads_of(server) == 1
        assert "0 lost" in finish(recorder)
        first = 1010 * turn + 10
        assert values(trace) == list(range(first, first + 1000))
        assert answer("check", trace)["findings"] == []


@each_tracer
def test_two_recorders_get_their_own_events(world, tracer, tmp_path):
    server = world.serve(tracer)
    everything = world.attach(server, tmp_path / "all")
    requests = world.attach(server, tmp_path / "some", "-e", "app:request_*")
    server.order("tick", 50)
    server.order("request", 7, 0)
    finish(requests)
    server.order("tick", 50)
    finish(everything)
    assert values(tmp_path / "all") == list(range(100))
    assert values(tmp_path / "some") == []
    assert values(tmp_path / "some", "app:request_end", "id")[-1] == 7


def test_a_target_is_a_name_or_a_program(world, servers, tmp_path):
    name = f"srv-{os.getpid()}"
    program = shutil.copy(servers["own"], tmp_path / name)
    server = Server(world.start(*UNPRIVILEGED, program))
    other = world.serve()
    for number, target in enumerate([name, program]):
        recorder = world.attach(server, tmp_path / str(number), target=target)
        other.order("tick", 5)
        server.order("tick", 3)
        finish(recorder)
        assert values(tmp_path / str(number)) == list(range(3 * number, 3 * number + 3))
    run = ichno("record", "-x", f"{name}-absent", "-o", "none", status=1)
    assert f"no process called `{name}-absent`" in run.stderr
    assert not (tmp_path / "none").exists()


def test_the_children_of_a_shell_under_env_are_taken_in(world, servers, tmp_path):
    orders = "; ".join(f"echo tick 2 | {program} >/dev/null" for program in servers.values())
    script = f'eval "$({COMMAND} env)"; exec sh -c "echo; read line; {orders}"'
    shell = world.start(*UNPRIVILEGED, "sh", "-c", script)
    shell.stdout.readline()
    session("create", "s", "-o", "s", "-x", shell.pid)
    session("start")
    shell.communicate("\n")
    assert "not recorded" not in session("destroy").stderr
    assert values(tmp_path / "s") == [0, 1, 0, 1]


def test_the_recording_ends_with_its_time_or_its_target(world, tmp_path):
    server = world.serve()
    server.order("pace", 1, 1000)
    ichno("record", "-x", server.pid, "--for", "300ms", "-o", "timed", before=UNPRIVILEGED)
    numbers = values(tmp_path / "timed")
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    recorder = world.attach(server, tmp_path / "ended")
    server.process.stdin.close()
    assert recorder.wait(30) == 0


def shared_kib(server):
    return int(re.search(r"RssShmem:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])


def assert_every_gap_is_counted(trace):
    by_thread = defaultdict(list)
    for event in printed(trace):
        by_thread[event["context"]["vtid"]].append(event["fields"]["seq"])
    assert all(numbers == sorted(set(numbers)) for numbers in by_thread.values())
    missing = sum(numbers[-1] - numbers[0] + 1 - len(numbers) for numbers in by_thread.values())
    # What is lost after a thread's last event leaves no gap.
    assert missing <= answer("info", trace)["lost_events"]
    return missing


@each_tracer
@pytest.mark.parametrize("rounds", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_busy_program_outlives_its_killed_recorders(world, tracer, rounds, tmp_path):
    server = world.serve(tracer)
    server.order("pace", 3, 50)
    for turn in range(rounds):
        trace = tmp_path / "trace"
        recorder = world.ichno("record", "-x", server.pid, "-o", trace)
        time.sleep(0.003 * (turn % 20))
        recorder.kill()
        recorder.communicate()
        shutil.rmtree(trace, ignore_errors=True)
        if turn % 5 == 0:
            ichno("record", "-x", server.pid, "--for", "50ms", "-o", trace, before=UNPRIVILEGED)
            assert assert_every_gap_is_counted(trace) == answer("info", trace)["lost_events"]
            shutil.rmtree(trace)
    server.order("sum")
    # The addresses of the last recorders stay until the next one comes, but no memory does.
    assert Path(f"/proc/{server.pid}/maps").read_text().count("memfd:") <= 12
    wait_until(lambda: shared_kib(server) < 256)


def test_what_a_full_buffer_loses_is_counted(world, tmp_path):
    server = world.serve()
    recorder = world.attach(server, tmp_path / "trace", "--buffer-size=16K")
    recorder.send_signal(signal.SIGSTOP)
    server.order("tick", 100_000)
    recorder.send_signal(signal.SIGCONT)
    finish(recorder)
    lost = answer("info", tmp_path / "trace")["lost_events"]
    assert (len(values(tmp_path / "trace")) + lost, lost > 0) == (100_000, True)


def test_a_program_with_the_real_lttng_is_told_what_would_reach_it(world, servers):
    server = Server(world.start(*UNPRIVILEGED, servers["lttng"]))
    run = ichno("record", "-x", server.pid, "--for=100ms", "-o", "trace", before=UNPRIVILEGED)
    assert "ichno env" in run.stderr


@each_tracer
def test_start_up_events_are_in_every_later_recording(world, tracer, tmp_path):
    before = time.time_ns()
    server = world.serve(tracer, "--keep", "app:init")
    after = time.time_ns()
    for name in ["first", "second"]:
        finish(world.attach(server, tmp_path / name))
        [init] = printed(tmp_path / name, "-e", "app:init")
        assert init["fields"] == {"handle": 77}
        assert before - 10**6 < init["time_ns"] < after + 10**6


def test_dormant_patches_wake_for_a_recorder_without_privilege(world, tmp_path):
    server = world.serve("own", "-f", "work")
    for name in ["first", "second"]:
        server.order("tick", 10)
        recorder = world.attach(server, tmp_path / name, "-f", "work", "--exclude", "app:tick")
        wait_until(lambda: server.order("tick", 1) or printed(tmp_path / name, "-e", "ichno:*"))  # noqa: B023
        server.order("tick", 500)
        assert "patched 1 of 1 function" in finish(recorder)
        assert recorded_returns(tmp_path / name)["work"] > 500


def test_without_privilege_a_message_says_what_would_reach_a_function(world):
    server = world.serve()
    words = ["record", "-x", server.pid, "--for=200ms", "-f", "work", "-o", "trace"]
    assert "ichno env -f" in world.ichno(*words).communicate()[1]


@needs_root
def test_other_functions_go_through_the_kernel(world, tmp_path):
    server = world.serve()
    recorder = world.attach(server, tmp_path / "trace", "-f", "work", "--syscalls=write", before=[])
    server.order("tick", 200)
    assert "through the kernel" in finish(recorder)
    assert recorded_returns(tmp_path / "trace")["work"] == 200
    assert printed(tmp_path / "trace", "-e", "syscall_entry_write") != []


@needs_root
def test_the_hottest_probe_is_switched_off_past_the_budget(world, tmp_path):
    server = world.serve()
    options = ["-f", "work,handle", "--exclude", "app:tick", "--budget", "2%"]
    recorder = world.attach(server, tmp_path / "trace", *options, before=[])
    server.order("pace", 1, 0)
    wait_until(lambda: "ichno:switched_off" in json.dumps(answer("info", tmp_path / "trace")))
    server.order("request", 5, 0)
    assert mentions(finish(recorder), "switched off", "work")
    assert len(printed(tmp_path / "trace", "-e", "ichno:switched_off")) == 1
    assert values(tmp_path / "trace", "app:request_end", "id")[-1] == 5


def test_a_running_program_is_profiled(world):
    server = world.serve()
    server.order("pace", 1, 0)
    run = ichno("profile", "-x", server.pid, "--for=500ms", "--json", before=UNPRIVILEGED)
    assert {"work", "pace"} <= {row["name"] for row in json.loads(run.stdout)["functions"]}


@each_tracer
def test_a_script_probes_the_events_of_a_running_program(world, tracer):
    server = world.serve(tracer)
    server.order("pace", 1, 1000)
    script = """global seen
        probe event("app:tick") { seen <<< $seq; if (@count(seen) == 50) exit() }
        probe end { println(@max(seen) - @min(seen)) }"""
    assert ichno("probe", "-x", server.pid, "-e", script, before=UNPRIVILEGED).stdout == "49\n"


@needs_root
def test_the_budget_counts_a_hit_once_though_a_filter_holds_it_back(world, tmp_path):
    server = world.serve()
    options = ["-f", "work", "--exclude", "app:tick", "--depth=5", "--budget", "2%"]
    recorder = world.attach(server, tmp_path / "trace", *options, before=[])
    server.order("pace", 1, 0)
    wait_until(lambda: "ichno:switched_off" in json.dumps(answer("info", tmp_path / "trace")))
    finish(recorder)
    [off] = printed(tmp_path / "trace", "-e", "ichno:switched_off")
    summary = answer("info", tmp_path / "trace")
    assert 0 < off["fields"]["hits"] <= summary["events"]


def test_a_dormant_patch_returns_through_a_stub_under_its_own_name(world, tmp_path):
    server = world.serve("own", "-f", "work,handle,parent")
    recorder = world.attach(server, tmp_path / "trace", "-f", "parent")
    wait_until(lambda: server.order("parent") or printed(tmp_path / "trace", "-e", "ichno:*"))
    for _ in range(50):
        server.order("parent")
    finish(recorder)
    returns = recorded_returns(tmp_path / "trace")
    assert list(returns) == ["parent"]
    assert returns["parent"] > 50
