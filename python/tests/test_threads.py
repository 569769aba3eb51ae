"""Which thread an event belongs to, and what follows from not knowing."""

import re

import pytest
from simulator import World
from trace_processor import export_and_query
from traces import KERNEL, answer, build, command, story, switch, threaded
from viewing import served

SYSCALLS = {f"syscall_{end}_{name}": "" for end in ("entry", "exit") for name in ("read", "exit")}
FIBERS = """
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>
static ucontext_t fibers[2], home;
static char stacks[2][65536];
__attribute__((noinline)) void serve(int self) { swapcontext(&fibers[self], &home); usleep(100); }
static void run(int self) { for (;;) serve(self); }
static void *turn(void *unused) {
    for (int n = 0; n < 20; n++) swapcontext(&home, &fibers[n % 2]);
    return unused;
}
int main(void) {
    for (int n = 0; n < 2; n++) {
        getcontext(&fibers[n]);
        fibers[n].uc_stack = (stack_t){.ss_sp = stacks[n], .ss_size = sizeof stacks[n]};
        makecontext(&fibers[n], (void (*)(void))run, 1, n);
    }
    pthread_t thread;
    turn(0);
    pthread_create(&thread, 0, turn, 0);
    return pthread_join(thread, 0);
}"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder with a name that makes every path long" + "!" * 40)
    return World(folder, seed=5, steps=8000, losses=3).folder


def groups(*arguments):
    return {next(iter(g["key"].values()), None): g for g in answer("latency", *arguments)["groups"]}


def test_calls_that_may_be_two_threads_are_set_aside_and_the_rest_kept(tmp_path):
    ends = ["entry", "entry", "exit", "exit", "entry", "exit"]
    events = [(0, 10 * n + 10, f"syscall_{end}_read") for n, end in enumerate(ends)]
    trace = story(tmp_path / "t", KERNEL | SYSCALLS, events, tracer="lttng-modules")
    pair = ["--from=syscall_entry_read", "--to=syscall_exit_read"]
    for options in (["--syscalls"], pair):
        [group] = groups(*options, trace).values()
        assert (group["count"], group["without_thread"], group["set_aside"]) == (1, 2, 2)
        assert "--kernel --type tid" in command("latency", *options, trace).stderr


def test_sched_waking_counts_where_no_wakeup_follows(tmp_path):
    events = [
        switch(0, 10, 5, 0),
        (0, 20, "sched_waking", "t5", 5),
        switch(0, 27, 0, 5),
        # It is woken on its way off the CPU.
        (1, 38, "sched_waking", "t5", 5),
        switch(0, 40, 5, 0),
        switch(0, 43, 0, 5),
        switch(0, 50, 5, 0),
        (0, 60, "sched_waking", "t5", 5),
        (0, 62, "sched_wakeup", "t5", 5),
        switch(0, 63, 0, 5),
    ]
    report = answer("sched", story(tmp_path / "t", KERNEL | {"sched_waking": "comm tid"}, events))
    assert [case["duration_ns"] for case in report["wakeup"]["slowest"]] == [7, 3, 1]


def test_a_dead_thread_ends_and_its_id_passes_to_a_new_one(tmp_path):
    events = [
        switch(0, 10, 0, 5),
        (0, 20, "syscall_entry_exit"),
        switch(0, 30, 5, 0, state=0x10),
        (0, 9000, "sched_switch", "idle", 0, 0, "heir", 5),
        (0, 9010, "syscall_exit_exit"),
        switch(0, 9050, 5, 0),
    ]
    trace = story(tmp_path / "t", KERNEL | SYSCALLS, events)
    threads = [t for t in answer("sched", trace)["threads"] if t["tid"] == 5]
    assert [(t["cpu_ns"], t["end_ns"]) for t in threads] == [(50, None), (20, 30)]
    group = groups("--syscalls", trace)["exit"]
    assert (group["count"], group["without_end"], group["without_beginning"]) == (0, 1, 1)


def test_no_flame_is_wider_than_its_range(kernel):
    with served(kernel) as viewer:
        first, last = map(int, viewer.ask("outline")["extent"])
        begin = (first + last) // 2
        flame = viewer.ask("flame", begin=begin, end=begin + 1_000_000)
    calls = [node for node in flame["nodes"] if node[0] is not None]
    assert calls
    assert not [node for node in calls if "exit" in node[1]]
    assert all(int(total) <= 1_000_000 * count for _, _, total, _, count in calls if count)


def test_calls_in_coroutines_are_paired_on_any_thread(tmp_path):
    program, trace = build(tmp_path, FIBERS, "-O1", "-pthread"), tmp_path / "t"
    command("record", "-f", "serve", "-o", trace, "--", program)
    group = groups("--calls", "--slowest=99", trace)["serve"]
    assert (group["count"], group["without_end"], group["set_aside"]) == (38, 2, 0)
    assert group["min_ns"] > 100_000
    timed = sorted((case["begin_ns"], case["duration_ns"]) for case in group["slowest"])
    sql = "select ts, dur from slice where name = 'serve' and dur > 0 order by ts"
    assert export_and_query([trace], tmp_path, sql) == [timed]


def test_viewer_and_latency_select_the_same_pairs(tmp_path):
    events = [(3, 10, "open", 1), (3, 20, "open", 2), (3, 30, "close", 0), (3, 50, "close", 9)]
    trace = threaded(tmp_path / "t", {"open": "n", "close": "status"}, events)
    for condition, interval in [("n == 1", (10, 50)), ("status == 0", (20, 30))]:
        options = ["--from=open", "--to=close", f"--where={condition}", trace]
        [case] = groups(*options)[None]["slowest"]
        with served(*options) as viewer:
            rows = [viewer.runs((viewer.track(3), 2, lane), 0, 100) for lane in range(2)]
        assert [run[:2] for row in rows for run in row] == [interval]
        assert (case["begin_ns"], case["end_ns"]) == interval


@pytest.mark.parametrize(
    "words",
    [["info"], ["check", "-v"], ["sched"], ["latency", "--syscalls", "--by=thread"]],
    ids=lambda words: words[0],
)
def test_tables_fit_100_columns_and_scale_their_units(words, kernel):
    text = command(*words, kernel, check=False).stdout
    # A path is one word, which only a table's cell may shorten.
    assert (
        max(len(line) for line in text.splitlines() if str(kernel) not in line or "…" in line)
        <= 100
    )
    assert not re.search(r"\d{4} ns|,\d{3} ns", text)


def test_sort_and_top_choose_the_rows(kernel):
    trace = kernel
    every = answer("latency", "--syscalls", trace)["groups"]
    assert [g["total_ns"] for g in every] == sorted((g["total_ns"] for g in every), reverse=True)
    most = sorted(every, key=lambda group: -group["count"])[:2]
    assert answer("latency", "--syscalls", "--sort=count", "--top=2", trace)["groups"] == most
    lines = command("latency", "--syscalls", "--sort=count", "--top=2", trace).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:3]] == [group["key"]["syscall"] for group in most]
    assert lines[3].startswith(f"and {len(every) - 2} more")
    [thread] = answer("sched", "--sort=preemption", "--top=1", trace)["threads"]
    assert thread["preemption"]["max_ns"] == answer("sched", trace)["preemption"]["max_ns"]
    by_name = answer("info", trace)["by_name"]
    assert list(answer("info", "--top=1", trace)["by_name"]) == [max(by_name, key=by_name.get)]
