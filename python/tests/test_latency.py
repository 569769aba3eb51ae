import json
import os
import pty
import re
import subprocess

import pytest
from recordings import CALLS, FINISHED, FUNCTION, recording
from robots import Host, Node
from traces import (
    COMMAND,
    KERNEL,
    START,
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


def test_sched_marks_the_threads_whose_time_a_missing_switch_takes(tmp_path):
    """The switch from thread 6 back to 5 is missing, so nobody knows how they shared 100 ns."""
    events = [switch(0, 0, 0, 5), switch(0, 10, 5, 6), switch(0, 110, 5, 7), switch(0, 130, 7, 0)]
    trace = story(tmp_path, KERNEL, events)
    threads = [thread for thread in answer("sched", trace)["threads"] if thread["tid"]]
    assert {t["tid"]: (t["cpu_ns"], t["runs_set_aside"]) for t in threads} == {
        5: (10, 1),
        6: (0, 1),
        7: (20, 0),
    }
    lines = command("sched", trace).stdout.splitlines()
    marked = {line.split()[0] for line in lines if line.startswith("t") and "≥" in line}
    assert marked == {"t5", "t6"}
    assert any(line.startswith("a CPU time with ≥ is too small: it lacks 2 runs") for line in lines)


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
    assert any(spent)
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


def functions(trace, *options):
    groups = answer("latency", "--calls", trace, *options)["groups"]
    return {group["key"]["function"]: group for group in groups}


def picked(group, *keys):
    return [group.get(key) for key in keys]


def test_calls_that_an_exception_ends_are_timed_and_marked(tmp_path):
    events = [
        (101, 0, "call", "a", 900),
        (101, 10, "call", "b", 800),
        (101, 15, "return", "b", 800),
        (101, 20, "call", "b", 800),
        (101, 30, "call", "c", 700),
        (102, 35, "unwind", 600, 1000),
        (101, 40, "unwind", 600, 650),
        (101, 50, "unwind", 600, 750),
        (101, 70, "unwind", 600, 850),
        (101, 80, "call", "d", 800),
        (101, 100, "return", "a", 900),
    ]
    trace = recording(tmp_path, events)
    found = functions(trace)
    keys = "count", "total_ns", "self_ns", "by_exception", "without_end"
    assert picked(found["a"], *keys) == [1, 100, 45, None, 0]
    assert picked(found["b"], *keys) == [2, 55, 35, 1, 0]
    assert picked(found["c"], *keys) == [1, 20, 20, 1, 0]
    assert [case.get("by_exception") for case in found["b"]["slowest"]] == [True, None]
    for selection in ("--where", "frame == 800"), ("-e", "ichno:call", "-e", "ichno:return"):
        assert picked(functions(trace, *selection)["b"], *keys) == [2, 55, 35, 1, 0]
    text = command("latency", "--calls", "--details", trace).stdout
    assert "left by an exception, and timed up to there: b (1), c (1)\n" in text
    assert "without an end: d (1)\n" in text
    assert " 101  exception\n" in text


def test_a_tail_call_stops_the_clock_unless_its_target_is_recorded(tmp_path):
    events = [
        (101, 0, "call", "a", 800),
        (101, 5, "tail", "a", 800),
        (101, 6, "call", "b", 800),
        (101, 20, "return", "b", 800),
        # A loop calls c twice. Events are lost only after the first call's jump.
        (101, 30, "call", "c", 800),
        (101, 33, "tail", "c", 800),
        (101, 33, "lost", 50),
        (101, 50, "call", "c", 800),
        (101, 54, "tail", "c", 800),
    ]
    trace = recording(tmp_path, events)
    found = functions(trace)
    keys = "count", "total_ns", "self_ns", "by_tail_call", "set_aside", "without_end"
    assert picked(found["a"], *keys) == [1, 20, 6, None, 0, 0]
    assert picked(found["c"], *keys) == [2, 7, 7, 2, 0, 0]
    text = command("latency", "--calls", trace).stdout
    assert re.search(r"stops at the jump: .*c \(2\)", text)
    assert "2 calls left by a tail call, whose time stops at the jump" in text


def test_a_jump_to_unrecorded_code_does_not_last_into_the_next_call(tmp_path):
    classes = CALLS | {"tail": ("ichno:tail_call", FUNCTION + "u64 target_recorded;")}
    events = [
        (tid, time, *event)
        for tid, is_recorded in [(101, 0), (102, 1)]
        for time, event in enumerate(
            [
                ("call", "a", 800),
                ("tail", "a", 800, is_recorded),
                ("call", "b", 800),
                ("return", "b", 800),
            ]
        )
    ]
    cases = functions(recording(tmp_path, events, classes))["a"]["slowest"]
    keys = "tid", "duration_ns", "by_tail_call"
    assert [picked(case, *keys) for case in cases] == [[102, 3, None], [101, 1, True]]


def test_calls_in_go_are_paired_by_goroutine(tmp_path):
    events = [
        # Two goroutines and another process have equal frames, and change threads.
        (101, 0, "go call", "a", 40, 0xC000),
        (101, 1, "go call", "a", 40, 0xD000),
        (201, 2, "go call", "a", 40, 0xC000),
        (102, 3, "go call", "b", 80, 0xC000),
        (101, 7, "go return", "b", 80, 0xC000),
        (102, 10, "go return", "a", 40, 0xC000),
        (102, 21, "go return", "a", 40, 0xD000),
        (202, 32, "go return", "a", 40, 0xC000),
    ]
    # Losses on the first thread, on the last, on a third, and in another process.
    for begin, loser in [(100, 101), (200, 102), (300, 103), (400, 201)]:
        events += [
            (101, begin, "go call", "c", 40, 0xC000),
            (loser, begin + 1, "lost", begin + 2),
            (102, begin + 5, "go return", "c", 40, 0xC000),
        ]
    events.insert(0, (103, 0, "unwind", 0, 0))
    trace = recording(tmp_path, events)
    found = functions(trace)
    assert [case["duration_ns"] for case in found["a"]["slowest"]] == [30, 20, 10]
    assert picked(found["a"], "total_ns", "self_ns", "set_aside") == [60, 56, 0]
    assert picked(found["c"], "count", "across_loss", "in_possible_loss") == [2, 2, 1]
    script = """probe process.function("a").return {
        println(gettimeofday_ns() - @entry(gettimeofday_ns())) }"""
    assert command("probe", "--trace", trace, "-e", script).stdout == "10\n20\n30\n"


def test_go_in_format_1_says_why_its_calls_are_unpaired(tmp_path):
    events = [(101, 0, "call", "a", 40), (102, 5, "return", "a", 40)]
    trace = recording(tmp_path, events, environment={"ichno_format": 1})
    assert command("latency", "--calls", trace).stderr == ""
    point = json.dumps('process("/app").function("a@/src/main.go:3").return')
    metadata = trace / "metadata"
    metadata.write_text(
        metadata.read_text().replace("id = 1;", f"id = 1; model.emf.uri = {point};")
    )
    assert "goroutines" in command("latency", "--calls", trace).stderr


def test_calls_without_an_end_do_not_hide_their_caller(tmp_path):
    thrown = [(101, 1 + n, "call", "b", 800 - 8 * (n % 10)) for n in range(3000)]
    events = [(101, 0, "call", "a", 900), *thrown, (101, 5000, "return", "a", 900)]
    for version in 1, 2:
        trace = recording(tmp_path / str(version), events, environment={"ichno_format": version})
        found = functions(trace)
        assert picked(found["a"], "count", "total_ns", "set_aside") == [1, 5000, 0]
        assert picked(found["b"], "count", "without_end") == [0, 3000]


def test_the_cost_of_probes_inside_a_call_is_estimated(tmp_path):
    classes = {
        "call": CALLS["call"],
        "return": CALLS["return"],
        "cheap call": CALLS["call"],
        "cheap return": CALLS["return"],
        "mark": ("app:mark", ""),
    }
    events = [
        (101, 0, "call", "a", 900),
        (101, 100, "call", "a", 800),
        (101, 200, "cheap call", "b", 700),
        (101, 230, "cheap return", "b", 700),
        (101, 240, "mark"),
        (102, 250, "mark"),
        (101, 300, "return", "a", 800),
        (101, 400, "return", "a", 900),
        (101, 1000, "call", "c", 900),
        (101, 1100, "mark"),
        (101, 2000, "return", "c", 900),
    ]
    costs = {f"ichno_cost_ns_{n}": cost for n, cost in enumerate([70, 80, 4, 6, 50])}
    environment = FINISHED | {"ichno_call_cost_ns": 150}
    trace = recording(tmp_path / "own", events, classes, environment | costs)
    found = functions(trace)
    keys = "total_ns", "probe_cost_ns", "mostly_probe_cost", "call_cost_ns", "too_short"
    assert picked(found["a"], *keys) == [400, 210, True, 150, True]
    assert picked(found["b"], *keys) == [30, None, None, 10, None]
    assert picked(found["c"], *keys) == [1000, 50, None, 150, None]
    text = command("latency", "--calls", trace).stdout
    assert "timing a call cost the program 10 ns to 150 ns" in text
    assert "mostly the cost of the probes inside them: a (about 210 ns of 400 ns)\n" in text

    found = functions(recording(tmp_path / "fallback", events, classes, environment))
    assert picked(found["a"], *keys) == [400, 300, True, None, True]
    assert picked(found["b"], *keys) == [30, None, None, None, True]


@pytest.mark.parametrize(("pid", "kept"), [(1, [201]), (0, []), (3, [101, 102, 201])])
def test_an_unprobed_window_concerns_one_process(tmp_path, pid, kept):
    events = [
        (tid, time, key, "a", 800)
        for tid in (101, 102, 201)
        for time, key in [(10, "call"), (40, "return")]
    ]
    trace = recording(tmp_path, events, unprobed=[(pid, 20, 30)])
    for measure in ["--calls"], ["--from", "ichno:call", "--to", "ichno:return"]:
        [group] = answer("latency", *measure, trace)["groups"]
        assert sorted(case["tid"] for case in group["slowest"]) == kept
        assert group["across_loss"] == 3 - len(kept)


def test_fan_out_gives_a_beginning_every_end(tmp_path):
    events = [
        (1, 0, "sent", 7),
        (2, 5, "got", 7),
        (3, 9, "got", 7),
        (1, 10, "sent", 8),
        (3, 11, "got", 9),
    ]
    events += [(1, 20, "sent", 7), (2, 21, "got", 7), (1, 30, "sent", 8)]
    trace = threaded(
        tmp_path, {"sent": "id", "got": "id"}, [(tid, START + t, *rest) for tid, t, *rest in events]
    )
    pairing = ["--from=sent", "--to=got", "--match=id", "--across-threads", "--fan-out"]
    [group] = answer("latency", *pairing, trace)["groups"]
    assert [case["duration_ns"] for case in group["slowest"]] == [9, 5, 1]
    assert (group["without_end"], group["without_beginning"]) == (2, 1)
    groups = answer("latency", *pairing, "--by=vtid", trace)["groups"]
    assert {group["key"]["vtid"]: group["total_ns"] for group in groups} == {1: 0, 2: 6, 3: 9}


def test_a_lookup_takes_the_name_that_a_key_had_then(tmp_path, package):
    classes = {"open": "ret file", "file": "file comm", "read": "fd", "done": "fd"}
    events = [
        (0, "file", 1, "a.txt"),
        (1, "file", 2, "b.txt"),
        (2, "open", 3, 1),
        (10, "read", 3),
        (11, "done", 3),
    ]
    events += [
        (20, "open", 3, 2),
        (30, "read", 3),
        (32, "done", 3),
        (40, "read", 4),
        (43, "done", 4),
    ]
    trace = threaded(tmp_path, classes, [(1, START + time, *rest) for time, *rest in events])
    lookups = ["fd=open[ret].file", "fd=file[file].comm"]
    report = answer(
        "latency", "--from=read", "--to=done", *(f"--lookup={own}" for own in lookups), trace
    )
    assert {group["key"]["fd"]: group["max_ns"] for group in report["groups"]} == {
        "a.txt": 1,
        "b.txt": 2,
        4: 3,
    }
    assert package.open(trace).latency("read", "done", lookup=lookups) == report
    wrong = command(
        "latency", "--from=read", "--to=done", "--lookup=fd=open.file", trace, check=False
    )
    assert "`open` has no field `fd`" in wrong.stderr


def test_a_lookup_keeps_to_its_own_process(tmp_path):
    host = Host()
    for pid, symbol in [(1, "first"), (2, "second")]:
        node = Node(host, pid, symbol)
        node.call(node.timer(10, symbol), 100, pid)
    pair = ["--from=ros2:callback_start", "--to=ros2:callback_end"]
    lookup = "--lookup=callback=ros2:rclcpp_callback_register.symbol"
    groups = answer("latency", *pair, lookup, host.save(tmp_path))["groups"]
    assert {group["key"]["callback"]: group["max_ns"] for group in groups} == {
        "first": 1,
        "second": 2,
    }
