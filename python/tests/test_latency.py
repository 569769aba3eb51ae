import os
import pty
import subprocess

import pytest
from traces import (
    COMMAND,
    KERNEL,
    answer,
    build,
    command,
    packet,
    public,
    story,
    switch,
    threaded,
    write,
)

PAIR = {"start": "id", "stop": "id status"}
SPANS = {f"{name}_{end}": "" for name in "fg" for end in ("begin", "end")}


def groups(trace, options, *keys):
    found = answer("latency", trace, *options.split())["groups"]
    return {tuple(group["key"].values()): [group[key] for key in keys] for group in found}


def test_known_answers():
    assert groups(
        public("tc-hello-lost"), "--period ust_tests_hello:tptest", "count", "set_aside", "p99_ns"
    ) == {(): [31_738, 561, 16_231]}
    options = "--from ros2:callback_start --to ros2:callback_end --by callback"
    found = groups(public("tc-ros2"), options, "count", "p50_ns", "p99_ns", "max_ns")
    assert found[0x55EA101D6C18,] == [2026, 99_319, 195_834, 612_068]
    assert "0x55EA101D6C18" in command("latency", public("tc-ros2"), *options.split()).stdout
    counts = groups(public("function-calls"), "--calls", "count")
    assert counts == {
        ("0x401292",): [1],
        ("0x401231",): [2],
        ("0x4011C3",): [108],
        ("0x401186",): [55],
    }


def test_pairs_nest_on_their_own_threads(tmp_path, package):
    events = [(1, 5, "stop", 0, 0), (1, 10, "start", 1), (2, 11, "start", 2), (1, 12, "start", 3)]
    events += [
        (1, 15, "stop", 3, 200),
        (2, 31, "stop", 1, 200),
        (1, 110, "stop", 2, 500),
        (2, 200, "start", 4),
    ]
    trace, pair = threaded(tmp_path, PAIR, events), "--from start --to stop"
    keys = "count", "total_ns", "set_aside", "without_end"
    assert groups(trace, pair, *keys) == {(): [3, 3 + 20 + 100, 1, 1]}
    assert groups(trace, f"{pair} --match id", *keys) == {(): [1, 3, 3, 3]}
    assert groups(trace, f"{pair} --match id --across-threads", *keys) == {
        (): [3, 3 + 21 + 99, 1, 1]
    }
    assert groups(trace, f"{pair} --by status,thread", "total_ns")[2, 200] == [20]
    # A field of one end selects the whole interval, and leaves the pairing alone.
    assert groups(trace, f"{pair} --where status==500", *keys) == {(): [1, 100, 0, 0]}
    found = package.open(trace).latency("start", "stop", by="id", slowest=1)
    assert found == answer("latency", trace, *pair.split(), "--by", "id", "--slowest", "1")
    assert found["groups"][0]["slowest"] == [
        {"duration_ns": 100, "begin_ns": 10, "end_ns": 110, "tid": 1}
    ]
    for wrong, hint in [
        ("--from strat --to stop", "`start`"),
        (f"{pair} --by staus", "`status`"),
        (f"{pair} --match di", "`id`"),
    ]:
        run = command("latency", trace, *wrong.split(), check=False)
        assert (run.returncode, hint in run.stderr) == (1, True)


def test_a_blackout_shows_and_a_loss_does_not(tmp_path):
    def ticks(*times):
        return [(0, time, b"\0") for time in times]

    packets = [
        packet(0, 0, ticks(0, 10, 210, 220), 0, (0, 225)),
        packet(0, 1, ticks(5000, 5010), 9, (4990, 5020)),
    ]
    write(tmp_path, [("tick", "u8 x;")], [packets])
    keys = "count", "set_aside", "in_possible_loss", "max_ns", "mean_ns"
    assert groups(tmp_path, "--period tick", *keys) == {(): [4, 1, 1, 200, 58]}


def test_recursion_counts_once(tmp_path):
    events = [
        (1, 0, "f_begin"),
        (1, 10, "g_begin"),
        (2, 12, "f_begin"),
        (1, 20, "f_begin"),
        (1, 50, "f_end"),
    ]
    events += [(1, 55, "g_end"), (2, 62, "f_end"), (1, 100, "f_end")]
    # This `g` never ends, as after a `longjmp`.
    events += [(1, 200, "f_begin"), (1, 201, "g_begin"), (1, 207, "f_end"), (1, 300, "g_end")]
    keys = "count", "total_ns", "self_ns", "without_end", "set_aside"
    assert groups(threaded(tmp_path, SPANS, events), "--calls", *keys) == {
        ("f",): [4, 100 + 50 + 7, 55 + 30 + 50 + 7, 0, 0],
        ("g",): [1, 45, 15, 1, 1],
    }


@pytest.mark.parametrize("placement", ["-no-pie", "-pie"])
def test_a_binary_names_its_functions(tmp_path, placement):
    source = """namespace math { int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); } }
        int main() { return math::fib(7) != 13; }"""
    program = build(tmp_path, source, "-finstrument-functions", placement, language="c++")
    command(
        "record",
        "-o",
        tmp_path / "t",
        "--",
        "sh",
        "-c",
        f'LD_PRELOAD="$LD_PRELOAD liblttng-ust-cyg-profile.so.1" {program}',
    )
    found = groups(tmp_path / "t", f"--calls --binary {program}", "count", "total_ns", "self_ns")
    assert {name: count for (name,), (count, *_) in found.items()} == {"main": 1, "math::fib": 41}
    assert found["math::fib",][1] == found["math::fib",][2] == found["main",][1] - found["main",][2]


@pytest.mark.parametrize(
    ("entry", "leave"), [("sys_read", "exit_syscall"), ("syscall_entry_read", "syscall_exit_read")]
)
def test_a_system_call_follows_its_thread_to_another_cpu(tmp_path, entry, leave):
    events = [
        (0, 10, entry),
        switch(0, 20, 7, 8),
        (0, 25, entry),
        (0, 28, leave),
        switch(1, 90, 0, 7),
        (1, 110, leave),
    ]
    trace = story(tmp_path, {**KERNEL, entry: "", leave: ""}, events)
    assert groups(trace, "--syscalls", "count", "min_ns", "max_ns", "set_aside") == {
        ("read",): [2, 3, 100, 0]
    }


def test_sched_keeps_idle_threads_apart(tmp_path, package):
    events = [
        switch(0, 0, 0, 5),
        switch(1, 0, 6, 0),
        (0, 30, "sched_wakeup", "t6", 6),
        switch(1, 37, 0, 6),
    ]
    events += [switch(0, 40, 5, 0), switch(1, 50, 6, 5), switch(1, 60, 9, 0), switch(0, 100, 0, 6)]
    found = answer("sched", story(tmp_path, KERNEL, events))
    assert {(t["tid"], t["cpu"]): t["cpu_ns"] for t in found["threads"]} == {
        (5, None): 40,
        (6, None): 13,
        (0, 0): 60,
        (0, 1): 37,
    }
    assert [(c["busy_ns"], c["idle_ns"], c["set_aside_ns"]) for c in found["cpus"]] == [
        (40, 60, 0),
        (13, 37, 10),
    ]
    assert (found["wakeup"]["count"], found["wakeup"]["max_ns"]) == (1, 7)
    assert package.open(tmp_path).sched() == found


@pytest.mark.parametrize("case", ["tc-kernel-scp-src", "tc-perf-taskset2"])
def test_sched_on_real_traces(case, package):
    spent, since = {}, {}
    for event in package.open(public(case)).events("*sched_switch"):
        cpu, tid = (
            event.get("cpu_id", event.get("perf_cpu")),
            event.get("prev_tid", event.get("prev_pid")),
        )
        if cpu in since and since[cpu][1] == tid:
            spent[tid] = spent.get(tid, 0) + event.time_ns - since[cpu][0]
        since[cpu] = event.time_ns, event.get("next_tid", event.get("next_pid"))
    ours = {thread["tid"]: thread["cpu_ns"] for thread in answer("sched", public(case))["threads"]}
    # The first and the last thread on each CPU also have the time at the trace's edges.
    assert sum(ours[tid] != time for tid, time in spent.items() if tid) <= 2 * len(since)
    assert all(ours[tid] >= time for tid, time in spent.items() if tid)


def test_long_work_shows_progress_on_a_terminal(endless):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [COMMAND, "check", endless], stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        while b"TiB" not in shown:
            shown += os.read(ours, 4096)
        process.kill()
    assert b"reading" in shown
