"""`print --tree`, and the commands that reports give for their slowest cases."""

import os
import re
import subprocess

import pytest
from probing import compiled, ichno
from traces import COMMAND, KERNEL, START, answer, command, public, story, switch, threaded

CLASSES = {
    "outer_begin": "size",
    "outer_end": "status",
    "inner_begin": "",
    "inner_end": "",
    "note": "comm",
}
EVENTS = [
    (1, 0, "note", "before"),
    (1, 10, "outer_begin", 3),
    (2, 15, "inner_begin"),
    (1, 20, "inner_begin"),
    (1, 25, "inner_end"),
    (1, 30, "inner_begin"),
    (1, 40, "note", "a\x1b[2J"),
    (2, 50, "inner_end"),
    (1, 130, "inner_end"),
    (1, 200, "outer_end", 404),
    (1, 210, "outer_begin", 9),
]


@pytest.fixture
def trace(tmp_path):
    return threaded(
        tmp_path / "a trace", CLASSES, [(tid, START + time, *rest) for tid, time, *rest in EVENTS]
    )


def lines(*arguments):
    """Without their times."""
    text = command("print", "--tree", *arguments).stdout
    return [" ".join(re.sub(r"^\d\d:\S+", "", line).split()) for line in text.splitlines()]


def test_calls_are_nested_by_thread_with_their_values(trace):
    assert lines(trace) == [
        "thread 1",
        '* note: comm = "before"',
        "outer(size = 3) {",
        "5 ns inner()",
        "inner() {",
        r'* note: comm = "a\u{1b}[2J"',
        "100 ns } inner",
        "190 ns } outer -> status = 404",
        "outer(size = 9) [unfinished]",
        "",
        "thread 2",
        "35 ns inner()",
    ]


def test_pruning(trace):
    assert lines("--slower-than", "100ns", trace) == [
        "thread 1",
        "190 ns outer(size = 3) -> status = 404",
    ]
    assert lines("--depth", "1", "--thread", "1", trace)[2:] == [
        "190 ns outer(size = 3) -> status = 404",
        "outer(size = 9) [unfinished]",
    ]
    # A call that is not selected stays only around one that is.
    assert [line[:12] for line in lines("-e", "note", trace)[2:4]] == ["outer(size =", "inner() {"]
    assert lines("--where", "size == 9", trace) == ["thread 1", "outer(size = 9) [unfinished]"]


def test_json_and_python(trace, package):
    found = answer("print", "--tree", "--slower-than", "30ns", trace)
    assert package.open(trace).tree(slower_than_ns=30) == found
    [outer] = found["threads"][0]["inside"]
    assert (outer["arguments"], outer["result"], outer["duration_ns"]) == (
        {"size": 3},
        {"status": 404},
        190,
    )
    [inner] = outer["inside"]
    assert inner["inside"] == [
        {"event": "note", "time_ns": START + 40, "fields": {"comm": "a\x1b[2J"}}
    ]


def test_why_gives_each_calls_states(tmp_path):
    events = [switch(0, 0, 0, 1), (0, 10, "work_begin"), switch(0, 20, 1, 2, state=0)]
    events += [switch(0, 50, 2, 1), (0, 55, "work_end"), switch(0, 60, 1, 0)]
    events = [(cpu, START + time, *rest) for cpu, time, *rest in events]
    trace = story(
        tmp_path, KERNEL | {"work_begin": "", "work_end": ""}, events, tracer="lttng-modules"
    )
    assert "45 ns work() [15 ns running, 30 ns runnable]" in lines("--why", "-e", "work_*", trace)


def test_every_call_of_a_real_trace_is_there_once():
    trace = public("tc-cyg-profile")

    def calls(inside):
        return sum(
            (own.get("duration_ns") is not None) + calls(own.get("inside", [])) for own in inside
        )

    groups = answer("latency", "--calls", trace)["groups"]
    assert calls(answer("print", "--tree", trace)["threads"]) == sum(
        g["count"] + g["across_loss"] for g in groups
    )


def test_recorded_functions_show_their_arguments_and_results(tmp_path):
    (tmp_path / "fib.c").write_text(
        "int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); } int main() { fib(2); }"
    )
    program = compiled(tmp_path, tmp_path / "fib.c", "-g")
    ichno("record", "-f", "fib", "--arg", "fib:n,return", "-o", tmp_path / "trace", "--", program)
    found = [re.sub(r"^[\d.]+ \S+ ", "", line) for line in lines(tmp_path / "trace")[1:]]
    assert found == [
        "fib(n = 2) {",
        "fib(n = 1) -> return = 1",
        "fib(n = 0) -> return = 0",
        "} fib -> return = 1",
    ]


@pytest.mark.parametrize("options", [[], ["--clock-offset=-7", "--trace-offset", "a trace=5ms"]])
def test_each_slowest_case_has_the_command_that_shows_it(trace, options):
    report = subprocess.check_output(
        [COMMAND, "latency", "--calls", *options, trace], cwd=trace.parent, text=True
    )
    commands = re.findall(r"(?m)^  (ichno print(?:.*\\\n)*.*)", report)
    settings = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}", "TZ": "Asia/Tokyo"}
    shown = [
        subprocess.check_output(line, shell=True, env=settings, cwd=trace.parent, text=True)
        for line in commands
    ]
    assert [text.splitlines()[-1].split()[1] for text in shown] == ["190", "100", "35", "5"]
    assert [text.count("thread ") for text in shown] == [1] * 4


def test_a_call_across_a_backward_jump_of_the_clock_has_no_duration(tmp_path):
    events = [(1, START + 900, "inner_begin"), (1, START + 200, "inner_end")]
    run = command("print", "--tree", threaded(tmp_path, CLASSES, events), check=False)
    assert "the clock jumps back" in run.stderr
    assert run.stdout.splitlines()[1].split()[1] == "inner()"
