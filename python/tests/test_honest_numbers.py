"""The names, times, costs and losses in a recording are the true ones."""

import re
import time
from bisect import bisect
from itertools import accumulate

import pytest
from probing import compiled, each_backend, execute, ichno, probe
from traces import answer, command, printed
from watching import (
    counted_returns,
    counting_script,
    mentions,
    privilege_of,
    under,
    unharmed,
    watch_functions,
)

pytestmark = pytest.mark.alone

RECORD = ["record", "-o", "trace"]


def calls_in(trace):
    groups = answer("latency", "--calls", trace)["groups"]
    return {group["key"]["function"]: group for group in groups}


@pytest.mark.parametrize("options", [[], ["--context=procname"]], ids=["packet", "event"])
def test_recorded_names_follow_renames(options, tmp_path):
    compiled(tmp_path, "renaming.c", "-O1")
    watch = unharmed([*RECORD, "--function=work", *options], tmp_path, "./renaming")
    calls = printed("-e", "ichno:call", tmp_path / "trace")
    assert [call["context"]["procname"] for call in calls] == watch.outcome.stdout.split()


@each_backend
def test_execname_follows_renames(backend, tmp_path):
    compiled(tmp_path, "renaming.c", "-O1")
    script = 'probe process("./renaming").function("work") { println(execname()) }'
    arguments = ["probe", "--backend", backend, "-o", "trace", "-e", script]
    watch = unharmed(arguments, tmp_path, "./renaming", privilege_of(backend))
    assert watch.stdout == watch.outcome.stdout
    assert ichno("probe", "--trace", "trace", "-e", script, cwd=tmp_path).stdout == watch.stdout


@pytest.mark.root
@pytest.mark.parametrize("options", [[], ["--no-tsc"]], ids=["tsc", "no-tsc"])
@pytest.mark.parametrize("offset", [-10, 1000])
def test_a_time_namespace_does_not_shift_events(offset, options, tmp_path):
    compiled(tmp_path, "work.c", "-O1")
    line = f"./work; unshare --time --fork --monotonic {offset} ./work"
    slack = 500_000_000
    start = time.time_ns() - slack
    under([*RECORD, "--function=work", *options], tmp_path, line, before=[])
    end = time.time_ns() + slack
    events = printed(tmp_path / "trace")
    assert [start <= event["time_ns"] <= end for event in events] == [True] * 400
    pids = [event["context"]["vpid"] for event in events]
    assert pids == [pids[0]] * 200 + [pids[-1]] * 200


@pytest.fixture
def failing(tmp_path):
    return compiled(tmp_path, "failing.cpp", "-O1", "-g")


def test_a_caller_is_timed_around_the_exceptions_that_it_catches(failing, tmp_path):
    unharmed([*RECORD, "--function=serve,parse"], tmp_path, "./failing serve")
    calls = calls_in(tmp_path / "trace")
    assert (calls["serve"]["count"], calls["serve"].get("by_exception", 0)) == (1, 0)
    assert (calls["parse"]["count"], calls["parse"].get("by_exception")) == (2000, 2000)
    assert calls["parse"]["total_ns"] <= calls["serve"]["total_ns"]


def test_calls_that_throw_are_timed_and_marked(failing, tmp_path):
    unharmed([*RECORD, "--function=request"], tmp_path, "./failing requests")
    request = calls_in(tmp_path / "trace")["request"]
    assert (request["count"], request.get("by_exception"), request["without_end"]) == (50, 5, 0)
    assert request["max_ns"] >= 40_000_000
    assert mentions(command("latency", "--calls", tmp_path / "trace").stdout, "exception")
    script = counting_script(failing, ["request"])
    run = ichno("probe", "--trace", tmp_path / "trace", "-e", script)
    assert counted_returns(run.stdout) == {"request": 45}


@each_backend
def test_a_return_probe_does_not_fire_for_a_call_that_throws(backend, failing, tmp_path):
    watch = watch_functions(backend, tmp_path, "./failing requests", failing, ["request"])
    assert watch.returns == {"request": 45}


@pytest.fixture
def measured(tmp_path):
    return compiled(tmp_path, "measured.c", "-O1", "-g")


def test_the_estimate_shows_a_caller_that_is_mostly_the_cost_of_probes(measured, tmp_path):
    arguments = [*RECORD, "--mode=block", "--function=outer,slow,tiny"]
    unharmed(arguments, tmp_path, "./measured nested")
    calls = calls_in(tmp_path / "trace")
    # Pre-emption and page faults lengthen the total, but spare the shortest call.
    assert calls["outer"]["probe_cost_ns"] / calls["outer"]["count"] > calls["outer"]["min_ns"] / 2
    assert not calls["slow"].get("mostly_probe_cost")
    # The first makes 300 calls for each one of the second.
    assert calls["outer"]["probe_cost_ns"] > 50 * calls["slow"].get("probe_cost_ns", 0)


def test_the_stated_cost_is_that_of_the_probe_that_ran(measured, tmp_path):
    script = """global spent
        probe process.function("handle").return {
            spent[@entry(user_string($text))] <<< gettimeofday_ns() - @entry(gettimeofday_ns())
        }
        probe end { println(@count(spent["/index.html"])) }"""
    unprobed_ns = int(execute([measured, "cost"], timeout=30).stdout)
    run = probe("patch", [measured, "cost"], "-e", script)
    probed_ns, count = map(int, run.stdout.split())
    assert count == 20_000
    stated = re.findall(r"cost.*?([\d,.]+) ?(ns|us|µs)\b", run.stderr)
    assert stated, run.stderr
    number, unit = stated[0]
    stated_ns = float(number.replace(",", "")) * (1 if unit == "ns" else 1000)
    assert stated_ns * 4 >= probed_ns - unprobed_ns


@each_backend
def test_each_dropped_hit_lies_in_a_saved_loss_window(backend, measured, tmp_path):
    """The program notes the time around each call, on a clock that may differ a little."""
    slack_ns = 1_000_000
    script = 'global last probe process.function("tiny") { last = $number }'
    arguments = ["--buffer-size=4K", "-o", "trace", "-e", script]
    probe(backend, [measured, "bursts"], *arguments, cwd=tmp_path)
    times = [
        tuple(map(int, line.split())) for line in (tmp_path / "times").read_text().splitlines()
    ]
    kept = {event["fields"]["number"] for event in printed(tmp_path / "trace")}
    dropped = [span for number, span in enumerate(times) if number not in kept]
    assert len(dropped) == answer("info", tmp_path / "trace")["lost_events"] > 0

    findings = answer("check", tmp_path / "trace")["findings"]
    windows = [finding["possible"] for finding in findings]
    windows = sorted((begin or 0, end or 1 << 63) for begin, end in windows)
    latest_ends = [0, *accumulate((end for _, end in windows), max)]
    outside = 0
    for before, after in dropped:
        begun = bisect(windows, (after + slack_ns,))
        outside += latest_ends[begun] < before - slack_ns
    assert outside == 0


@pytest.mark.root
def test_saved_calls_of_goroutines_are_paired(tmp_path):
    program = compiled(tmp_path, "goroutines.go")
    script = """global spent
        probe process.function("main.work").return {
            spent <<< gettimeofday_ns() - @entry(gettimeofday_ns())
        }
        probe end { println(@count(spent)) }"""
    run = probe("kernel", [program], "-o", tmp_path / "trace", "-e", script)
    assert run.stdout == "done\n200\n"
    work = calls_in(tmp_path / "trace")["main.work"]
    assert (work["count"], work["without_beginning"], work["without_end"]) == (200, 0, 0)
    assert work["min_ns"] >= 2_000_000
