"""`ichno diff`. The rates of its false alarms are tested beside its statistics, in Rust."""

import os
import random
import subprocess
import sys

import pytest
from probing import compiled, ichno
from robots import MS, Host, Node
from traces import COMMAND, KERNEL, START, answer, command, story, switch, threaded

USUAL = {"parse": 50_000, "query": 400_000, "render": 90_000}


def record(folder, seed, lengths=USUAL, count=300):
    """Each run has its own speed and its own thread's id, and a few calls take far longer."""
    dice, time, events = random.Random(seed), START, []
    speed = dice.lognormvariate(0, 0.015)
    for _ in range(count):
        for name, length in lengths.items():
            end = time + int(
                length * speed * dice.lognormvariate(0, 0.2) * dice.choice([1] * 60 + [9])
            )
            events += [(100 + seed, time, f"{name}_begin"), (100 + seed, end, f"{name}_end")]
            time = end + 1
    folder.parent.mkdir(exist_ok=True)
    return threaded(
        folder, {f"{name}_{end}": "" for name in lengths for end in ("begin", "end")}, events
    )


def verdicts(report):
    return {" ".join(group["key"].values()): group["verdict"] for group in report["groups"]}


@pytest.fixture
def sides(tmp_path):
    changed = {"parse": 60_000, "render": 90_000, "query": 250_000, "log": 1000}
    for run in range(3):
        record(tmp_path / f"before/{run}", run, USUAL | {"cache": 10})
        record(tmp_path / f"after/{run}", 10 + run, changed)
    (tmp_path / "before/notes.txt").write_text("not a run")
    return tmp_path / "before", tmp_path / "after"


def test_each_group_gets_its_verdict_and_intervals(sides):
    report = answer("diff", *sides)
    assert verdicts(report) == {
        "parse": "slower",
        "query": "faster",
        "log": "new",
        "cache": "gone",
        "render": "same",
    }
    assert (report["before_runs"], report["after_runs"], report["caveat"]) == (3, 3, None)
    parse = report["groups"][0]
    low, high = parse["before"]["p50_interval_ns"]
    assert (parse["before"]["count"], low < 50_000 < high < 56_000) == (900, True)
    change = parse["changes"][0]
    assert change["statistic"] == "p50"
    assert 0 < change["low"] < 0.2 < change["high"]
    listed = [*sorted(sides[0].glob("[0-9]")), "--against", *sorted(sides[1].iterdir())]
    assert answer("diff", "--calls", *listed) == report
    assert max(map(len, command("diff", "-v", *sides).stdout.splitlines())) <= 100


def test_the_gate(sides):
    def status(*arguments):
        return command("diff", "--fail-slower-than", *arguments, check=False).returncode

    run = command("diff", "--fail-slower-than", "10%", *sides, check=False)
    assert (run.returncode, run.stderr) == (1, "ichno: more than 10% slower: parse\n")
    assert (
        "more than 2.5% slower"
        in command("diff", "--fail-slower-than=2.5%", *sides, check=False).stderr
    )
    assert [status("35%", *sides), status("0%", sides[0], sides[0]), status("10", *sides)] == [
        0,
        0,
        2,
    ]
    # A gate that has compared nothing must not pass.
    assert status("10%", "--syscalls", *sides) == 1


def test_the_mean_of_a_recursion_is_that_of_its_calls(tmp_path):
    ends = [(0, "begin"), (5, "begin"), (10, "begin"), (20, "end"), (25, "end"), (30, "end")]
    events = [(1, START + time, f"walk_{end}") for time, end in ends]
    trace = threaded(tmp_path / "trace", {"walk_begin": "", "walk_end": ""}, events)
    [group] = answer("diff", "--calls", trace, trace)["groups"]
    assert group["before"]["mean_ns"] == 20


def test_one_run_a_side_says_what_it_cannot_show(tmp_path):
    before, again = (record(tmp_path / str(seed), seed) for seed in (1, 2))
    after = record(tmp_path / "after", 3, USUAL | {"query": 480_000})
    assert set(verdicts(answer("diff", before, again)).values()) <= {"same", "unclear"}
    assert verdicts(answer("diff", before, after))["query"] == "slower"
    assert "one run a side cannot show" in command("diff", before, after).stdout
    few = [record(tmp_path / f"few{seed}", seed, {"query": 10**seed}, count=2) for seed in (4, 5)]
    assert verdicts(answer("diff", *few)) == {"query": "unclear"}


def test_threads_are_compared_by_name(sides):
    assert verdicts(answer("diff", "--calls", "--by", "thread", *sides))["parse "] == "slower"


def test_why_says_where_the_added_time_went(tmp_path):
    def run(name, stolen):
        events = [switch(0, START, 0, 1)]
        for time in range(START + 10, START + 100_000, 1000):
            events += [(0, time, "work_begin"), switch(0, time + 50, 1, 2, state=0)]
            events += [switch(0, time + 50 + stolen, 2, 1), (0, time + 100 + stolen, "work_end")]
        return story(
            tmp_path / name,
            KERNEL | {"work_begin": "", "work_end": ""},
            events,
            tracer="lttng-modules",
        )

    sides = run("before", 10), run("after", 70)
    [group] = answer("diff", "--why", *sides)["groups"]
    first = {"cause": 'waiting for a CPU that "t2" had', "before_ns": 10, "after_ns": 70}
    assert (group["why"]["added_ns"], group["why"]["causes"][0]) == (60, first)
    assert (
        "each takes 60 ns more: +60 ns waiting for a CPU" in command("diff", "--why", *sides).stdout
    )


def test_callbacks_go_by_their_names_and_not_their_addresses(tmp_path, package):
    def run(name, length, unused):
        host = Host()
        node = Node(host, 5 + unused, "loop")
        timer = [node.timer(10 * MS) for _ in range(unused + 1)][-1]
        for number in range(1, 50):
            node.call(timer, number * 10 * MS, length + number)
        return host.save(tmp_path / name)

    before, after = run("before", MS, 0), run("after", 2 * MS, 3)
    report = answer("diff", before, after)
    assert verdicts(report) == {"loop timer 10 ms tick": "slower"}
    assert package.open(before).diff(package.open(after), ros2=True) == report


def test_python_takes_folders_of_runs(sides, package):
    before, after = map(package.open, sides)
    assert before.diff(after) == before.diff(after, calls=True) == answer("diff", *sides)


@pytest.mark.alone
def test_profiles_of_a_real_program(tmp_path):
    (tmp_path / "spin.c").write_text("""#include <stdlib.h>
        #include <time.h>
        #define SPIN(ms) for (clock_t end = clock() + ms * 1000; clock() < end;) for (volatile int n = 0; n < 99999; n++)
        void steady(void) { SPIN(150); }
        void changed(int ms) { SPIN(ms); }
        int main(int count, char **words) { steady(); changed(atoi(words[1])); }""")
    program = compiled(tmp_path, tmp_path / "spin.c")
    for name, ms in [("before", 100), ("after", 400)]:
        ichno("record", "--sample=2000", "-o", tmp_path / name, "--", program, ms)
    found = verdicts(answer("diff", tmp_path / "before", tmp_path / "after"))
    assert (found["changed"], found["steady"] in ("same", "unclear")) == ("slower", True)


def test_the_gate_fails_even_if_nobody_reads_the_report(sides):
    reader, writer = os.pipe()
    os.close(reader)
    words = [COMMAND, "diff", "--fail-slower-than=10%", *sides]
    run = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (run.returncode, run.stderr) == (1, "ichno: more than 10% slower: parse\n")


def test_ctrl_c_ends_the_reading_of_both_sides(package, endless):
    script = f"""if 1:
        import ichno, os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        trace = ichno.open({str(endless)!r})
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            trace.diff(trace, "never", "never")
        except KeyboardInterrupt:
            while len(os.listdir("/proc/self/task")) > 1:
                time.sleep(0.01)
            print("ended")"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "ended\n"
    )
