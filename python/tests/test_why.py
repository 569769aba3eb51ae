"""`latency --why` names each cause that a server has planted, with its share."""

import re
import shutil

import pytest
from causes import SOURCES, STATES, TRIES, assert_share, meanwhile, record, time_of
from probing import UNPRIVILEGED, needs_root, shell
from traces import KERNEL, START, answer, command, public, story, switch, threaded

pytestmark = pytest.mark.alone

NAMESPACE = ["unshare", "--pid", "--fork"]
PLACES = pytest.mark.parametrize("wrapper", [[], NAMESPACE], ids=["plain", "namespace"])


@needs_root
@PLACES
def test_a_lock_held_across_a_sleep(wrapper, tmp_path):
    run = record(tmp_path, "lock", wrapper=wrapper)
    why = run.why()
    assert_share(time_of(why["causes"], "blocked", "flusher", "futex", "cache_get"), run, why)
    held = meanwhile(why["causes"], "flusher")
    assert_share(time_of(held, "blocked", "timer", "clock_nanosleep", "flusher"), run, why)
    assert "flusher" in why["causes"][0]["waker_stack"]
    assert re.match(
        r"the slowest 1% take [\d.]+ ms more: [\d.]+ ms blocked in futex under cache_get, "
        r'woken by "flusher", which was in clock_nanosleep',
        why["summary"],
    )
    assert "woken by" in command("latency", "--calls", "--why", run.trace).stdout


@needs_root
@PLACES
def test_a_slow_fsync(wrapper, tmp_path):
    run = record(tmp_path, "fsync", wrapper=wrapper)
    why = run.why()
    assert_share(time_of(why["causes"], syscall="fsync"), run, why)
    waits = [cause for cause in why["causes"] if cause["state"] == "blocked"]
    assert time_of(waits, syscall="fsync", under="commit") == why["blocked_ns"] > 0
    # The disk's interrupt, or a thread of the kernel: never the thread that was interrupted.
    assert {cause["by"]["kind"] for cause in waits if cause["by"]} <= {"interrupt", "outsider"}


@needs_root
@PLACES
def test_a_rival_on_its_cpu(wrapper, tmp_path):
    run = record(tmp_path, "rival", wrapper=wrapper)
    why = run.why()
    assert_share(time_of(why["causes"], "runnable", "rival"), run, why)
    assert 'waiting for a CPU that "rival" had' in why["summary"]


@needs_root
@PLACES
def test_page_faults(wrapper, tmp_path):
    run = record(tmp_path, "faults", [*SOURCES, "--sample=10000"], wrapper)
    why = run.why()
    assert_share(time_of(why["causes"], "running", under="touch"), run, why)
    faults = [cause for cause in why["causes"] if (cause["by"] or {}).get("kind") == "page_faults"]
    assert time_of(faults, under="touch") > run.planted_ns / 2
    assert all(cause["samples"] for cause in faults)
    assert (
        "in page faults under touch (from samples)"
        in command("latency", "--calls", "--why", run.trace).stdout
    )


@needs_root
@PLACES
def test_a_slow_branch(wrapper, tmp_path):
    run = record(tmp_path, "branch", wrapper=wrapper)
    why = run.why()
    assert_share(time_of(why["causes"], "running", under="slow_branch"), run, why)
    assert "running spin under slow_branch (from samples)" in why["summary"]


@needs_root
@PLACES
def test_a_chain_through_pipes(wrapper, tmp_path):
    run = record(tmp_path, "pipes", wrapper=wrapper)
    why = run.why()
    last = meanwhile(meanwhile(why["causes"], "parser"), "store")
    assert_share(time_of(last, syscall="clock_nanosleep"), run, why)
    assert 'woken by "parser", which was in read, woken by "store", which was in' in why["summary"]


def test_the_recorder_inside_a_pid_namespace(guest, tmp_path):
    run = record(tmp_path, "lock", before=[*NAMESPACE, "--mount-proc"])
    why = run.why()
    # Under emulation, the call's own running takes milliseconds, and any request can be the slowest.
    assert_share(time_of(why["causes"], syscall="futex"), run, why)
    wait = next(cause for cause in why["causes"] if cause["state"] == "blocked")
    assert (wait["syscall"], wait["by"]["name"]) == ("futex", "flusher")
    assert "cache_get" in wait["stack"]
    assert wait["by"]["tid"] < 100


def test_a_cpu_quota(guest, tmp_path):
    shell(
        """mkdir -p /groups && mount -t cgroup2 none /groups
        echo +cpu > /groups/cgroup.subtree_control
        mkdir /groups/limited && echo 5000 20000 > /groups/limited/cpu.max""",
        tmp_path,
    )
    enter = ["sh", "-c", 'echo $$ > /groups/limited/cgroup.procs && exec "$@"', "-"]
    run = record(tmp_path, "quota", ["--sched", "-f", "handle_request"], enter)
    # The quota also holds back the requests that the program does not time.
    cases = answer("latency", "--calls", "--why", "--slowest=10", run.trace)["groups"][0]["slowest"]
    why = run.why()
    held = sum(time_of(case["why"]["causes"], "runnable", "CPU quota") for case in cases)
    assert_share(held, run, why)
    assert "held back by the CPU quota" in why["summary"]


def wait_for_a_pipe(trace, options=""):
    """A real-time kernel now and then skips a probe, and the wait is then rightly set aside."""
    script = f"""mkfifo pipe; (sleep 4; echo > pipe) &
        $ICHNO record {options} --sched --syscalls -o {trace.name} -- cat pipe && wait && rm pipe"""
    for _ in range(TRIES):
        assert shell(script, trace.parent).returncode == 0
        findings = answer("check", trace)["findings"]
        if not any("/kernel/missed_" in found["stream"] for found in findings):
            return trace
        shutil.rmtree(trace)
    raise AssertionError(f"the kernel skipped a probe in each of {TRIES} recordings")


def test_a_chain_ends_outside_the_target_unless_all_is_recorded(guest, tmp_path):
    alone = wait_for_a_pipe(tmp_path / "target")
    text = " ".join(command("latency", "--syscalls", "--why", alone).stdout.split())
    assert 'woken by "sh", which is outside the target; --all would follow it' in text
    whole = wait_for_a_pipe(tmp_path / "all", "--all")
    groups = answer("latency", "--syscalls", "--why", whole)["groups"]
    [group] = [group for group in groups if group["key"] == {"syscall": "openat"}]
    first = group["why"]["causes"][0]
    assert (first["by"]["kind"], first["by"]["name"]) == ("thread", "sh")
    assert time_of(first["meanwhile"], syscall="wait4") > 0


def test_without_privilege_what_is_unknown_is_not_zero(tmp_path):
    run = record(
        tmp_path, "rival", ["--sched", "--sample", "-f", "handle_request"], before=UNPRIVILEGED
    )
    assert "unknown are wake-ups and their wakers" in " ".join(run.summary.split())
    why = run.why()
    assert why["interrupted_ns"] is None
    # Whatever else runs on the machine cannot be told from the rival.
    assert why["runnable_ns"] > 0.95 * run.planted_ns
    assert why["running_ns"] + run.planted_ns == pytest.approx(
        run.cpu_ns, abs=run.cpu_ns / 20 + run.stolen_ns
    )
    assert time_of(why["causes"], "running", under="contend") > why["running_ns"] * 0.8
    report = answer("latency", "--calls", "--why", run.trace)
    assert report["not_recorded"] == ["wakeups", "interrupts", "syscalls"]


def test_a_trace_without_switches_is_all_unknown(tmp_path):
    why = record(tmp_path, "branch", ["-f", "handle_request"]).why()
    assert [why[f"{state}_ns"] for state in STATES] == [None] * 4 + [why["total_ns"]]


@pytest.mark.parametrize("case", ["tc-kernel-scp-src", "tc-perf-taskset2"])
def test_the_states_add_up_in_the_traces_of_lttng_and_perf(case):
    report = answer("latency", "--period", "*sched_switch", "--by", "thread", "--why", public(case))
    assert report["groups"]
    for group in report["groups"]:
        assert sum(group["why"][f"{state}_ns"] or 0 for state in STATES) == group["total_ns"]
    assert any(group["why"]["blocked_ns"] for group in report["groups"])
    assert any(group["why"]["running_ns"] for group in report["groups"])


@needs_root
def test_python_gives_the_same(package, tmp_path):
    run = record(tmp_path, "lock")
    trace = package.open(run.trace)
    assert trace.latency(calls=True, why=True) == answer("latency", "--calls", "--why", run.trace)
    assert trace.profile(off_cpu=True, tree=True) == answer(
        "profile", "--off-cpu", "--tree", run.trace
    )
    assert trace.profile(by="thread") == answer("profile", "--by=thread", run.trace)


def test_each_nanosecond_of_a_known_story(tmp_path):
    classes = KERNEL | {
        "irq_handler_entry": "irq",
        "irq_handler_exit": "irq",
        "syscall_entry_read": "fd",
        "syscall_exit_read": "ret",
    }
    events = [
        switch(0, 0, 0, 1),
        switch(1, 0, 0, 2),
        (0, 10, "syscall_entry_read", 3),
        switch(0, 20, 1, 3),
        (1, 70, "sched_wakeup", "t1", 1),
        switch(0, 100, 3, 1, state=0),
        (0, 105, "irq_handler_entry", 9),
        (0, 112, "irq_handler_exit", 9),
        switch(0, 120, 1, 0),
        # The thread that this interrupt hits is not the waker.
        (1, 200, "irq_handler_entry", 9),
        (1, 220, "sched_wakeup", "t1", 1),
        (1, 230, "irq_handler_exit", 9),
        switch(0, 224, 0, 1),
        (0, 225, "syscall_exit_read", 1),
        switch(0, 300, 1, 0),
        switch(1, 300, 2, 0),
    ]
    events = [(cpu, START + time, *rest) for cpu, time, *rest in events]
    trace = story(tmp_path, classes, events, tracer="lttng-modules")
    [group] = answer("latency", "--syscalls", "--why", trace)["groups"]
    why = group["why"]
    assert [why[f"{state}_ns"] for state in STATES] == [24, 34, 150, 7, 0]
    found = {(c["state"], (c["by"] or {}).get("name")): c["ns"] for c in why["causes"]}
    assert found == {
        ("running", None): 24,
        ("blocked", "t2"): 50,
        ("runnable", "t3"): 30,
        ("interrupted", "device"): 7,
        ("blocked", "device"): 100,
        ("runnable", "idle"): 4,
    }
    assert time_of(meanwhile(why["causes"], "t2"), "running") == 50


def test_an_interval_longer_than_the_kept_past_is_explained_whole(tmp_path):
    classes = KERNEL | {"syscall_entry_read": "fd", "syscall_exit_read": "ret"}
    rounds = 30_000
    events = [switch(0, START, 0, 1), (0, START + 10, "syscall_entry_read", 3)]
    for time in range(START + 20, START + 20 + 10 * rounds, 10):
        events += [switch(0, time, 1, 2, state=0), switch(0, time + 3, 2, 1, state=0)]
    end = START + 20 + 10 * rounds
    events += [(0, end, "syscall_exit_read", 0), switch(0, end + 1, 1, 0)]
    trace = story(tmp_path, classes, events, tracer="lttng-modules")
    [group] = answer("latency", "--syscalls", "--why", trace)["groups"]
    assert time_of(group["why"]["causes"], "runnable", "t2") == 3 * rounds
    assert group["why"]["running_ns"] == 10 + 7 * rounds


def test_an_interval_between_threads_follows_the_one_that_ends_it(tmp_path):
    events = [
        switch(0, START, 0, 2),
        switch(0, START + 5, 2, 1),
        (0, START + 10, "sent", 7),
        (0, START + 40, "sched_wakeup", "t2", 2),
        switch(0, START + 45, 1, 2),
        (0, START + 47, "taken", 7),
        switch(0, START + 50, 2, 0),
    ]
    trace = story(tmp_path, KERNEL | {"sent": "id", "taken": "id"}, events, tracer="lttng-modules")
    pairing = ["--from=sent", "--to=taken", "--match=id", "--across-threads"]
    [group] = answer("latency", *pairing, "--why", trace)["groups"]
    causes = group["why"]["causes"]
    assert [(cause["state"], cause["ns"]) for cause in causes] == [
        ("blocked", 30),
        ("runnable", 5),
        ("running", 2),
    ]
    assert time_of(meanwhile(causes, "t1"), "running") == 30


def test_a_recursion_counts_once(tmp_path):
    calls = [(10, "walk_begin"), (20, "walk_begin"), (60, "walk_end"), (80, "walk_end")]
    events = [
        switch(0, START, 0, 1),
        switch(0, START + 30, 1, 2, state=0),
        switch(0, START + 45, 2, 1),
    ]
    events += [(0, START + time, name, 0) for time, name in calls] + [switch(0, START + 90, 1, 0)]
    events.sort(key=lambda event: event[1])
    trace = story(
        tmp_path, KERNEL | {"walk_begin": "n", "walk_end": "n"}, events, tracer="lttng-modules"
    )
    [group] = answer("latency", "--calls", "--why", trace)["groups"]
    assert (group["count"], group["total_ns"]) == (2, 70)
    assert (group["why"]["running_ns"], group["why"]["runnable_ns"]) == (55, 15)
    assert group["why"]["typical"]["total_ns"] == 40


@pytest.mark.parametrize("measure", [["--calls"], ["--from=ask", "--to=get"]], ids=str)
@pytest.mark.parametrize("state", [0, 1], ids=["pre-empted", "blocked"])
def test_a_wait_whose_end_is_missing_is_unknown(measure, state, tmp_path):
    """No switch leads back to thread 1, but its own events show that it runs."""
    own = dict.fromkeys(["work_begin", "work_end", "ask", "get"], "")
    begin, end = ["work_begin", "work_end"] if measure == ["--calls"] else ["ask", "get"]
    events = [
        (0, *switch(0, 0, 0, 1)[1:]),
        (1, 10, begin),
        (1, *switch(0, 20, 1, 2, state)[1:]),
        (1, 900_020, end),
        (1, *switch(0, 2_000_000, 1, 0)[1:]),
    ]
    threaded(tmp_path, KERNEL | own, events)
    [group] = answer("latency", *measure, "--why", tmp_path)["groups"]
    times = [group["why"][f"{state}_ns"] or 0 for state in ["running", "runnable", "unknown"]]
    assert times == [10, 0, 900_000]


def test_a_waker_that_is_mostly_missing_is_said_to_be(tmp_path):
    """No switch leads back to thread 2, so only its first 10 ns in the wait are known."""
    events = [
        (0, *switch(0, 0, 0, 1)[1:]),
        (1, 10, "work_begin"),
        (1, *switch(0, 20, 1, 2)[1:]),
        (2, *switch(0, 30, 2, 3)[1:]),
        (2, 1_000_000, "other_begin"),
        (2, 1_000_010, "other_end"),
        (2, 1_000_020, "sched_wakeup", "t1", 1),
        (2, *switch(0, 1_000_030, 2, 1)[1:]),
        (1, 1_000_040, "work_end"),
    ]
    own = dict.fromkeys(["work_begin", "work_end", "other_begin", "other_end"], "")
    threaded(tmp_path, KERNEL | own, events)
    text = " ".join(command("latency", "--calls", "--why", "--details", tmp_path).stdout.split())
    assert 'woken by "t2", which the trace does not show for 99% of that time' in text


def test_a_missing_switch_is_seen_from_inside_a_pid_namespace(tmp_path):
    """The kernel's thread 50 calls itself 1."""
    kernel = KERNEL | {"lttng_statedump_process_pid_ns": "tid vtid"}
    events = [
        (0, START, "lttng_statedump_process_pid_ns", 50, 1),
        switch(0, START + 1, 0, 50),
        switch(0, START + 20, 50, 60, state=0),
        switch(0, START + 2_000_000, 50, 0),
    ]
    story(tmp_path / "kernel", kernel, events, tracer="lttng-modules")
    own = [(1, START + 10, "work_begin"), (1, START + 900_020, "work_end")]
    threaded(tmp_path / "user", dict.fromkeys(["work_begin", "work_end"], ""), own)
    for metadata in tmp_path.glob("*/metadata"):
        metadata.write_text(metadata.read_text().replace("env {", 'env { hostname = "one";'))
    [group] = answer("latency", "--calls", "--why", tmp_path)["groups"]
    times = [group["why"][f"{state}_ns"] or 0 for state in ["running", "runnable", "unknown"]]
    assert times == [10, 0, 900_000]
