"""Samples and their stacks, in `ichno profile` and in the exports."""

import json
import re
import shutil
import subprocess

import arm
import pytest
from causes import record, server
from needs import need_program
from probing import PROGRAMS, UNPRIVILEGED, compiled, ichno, needs_root
from trace_processor import export_and_query
from traces import EXAMPLE, answer, command

pytestmark = pytest.mark.alone


def by_name(report):
    return {function["name"]: function for function in report["functions"]}


def folded(trace, *options):
    """The weight of each stack, whose outermost function comes first."""
    path = trace.parent / "folded"
    path.unlink(missing_ok=True)
    command("export", "--to=folded", "-o", path, *options, trace)
    return {k: int(v) for k, v in (line.rsplit(" ", 1) for line in path.read_text().splitlines())}


def share(stacks, pattern):
    return sum(n for stack, n in stacks.items() if re.search(pattern, stack)) / sum(stacks.values())


def profiled(folder, *program):
    # Debian's kernels, which the guests run, let only root sample.
    ichno(
        "profile",
        "-o",
        "trace",
        "--",
        *program,
        before=[] if arm.IS_ON else UNPRIVILEGED,
        cwd=folder,
    )
    return folded(folder / "trace")


def test_a_command_is_profiled_within_the_stated_error(tmp_path):
    run = ichno(
        "profile", "--json", "--", server(tmp_path), "branch", before=UNPRIVILEGED, cwd=tmp_path
    )
    report = json.loads(run.stdout)
    planted, cpu = map(int, run.stderr.splitlines()[0].split())
    slow = by_name(report)["slow_branch"]
    assert slow["self_ns"] < slow["total_ns"] / 10
    assert 0 < slow["total_error_ns"] < cpu / 10
    assert (
        abs(slow["total_ns"] / report["total_ns"] - planted / cpu)
        < 2 * slow["total_error_ns"] / cpu
    )
    assert report["includes_kernel"] is False


def test_stacks_lead_through_patches_signals_and_inlined_functions(tmp_path):
    run = record(tmp_path, "signal", ["--sample", "-f", "*@causes"], before=UNPRIVILEGED)
    (tmp_path / "causes").unlink()
    path = "^causes;_start;.*;main;handle_request;send_signal;.*;on_signal;slow_branch;spin"
    assert share(folded(run.trace), path) > 0.8
    lines = command("profile", "--tree", run.trace).stdout.splitlines()
    depths = {line.split()[0]: len(line) - len(line.lstrip()) for line in lines if line}
    assert depths["slow_branch"] == depths["on_signal"] + 1


def test_a_stack_that_is_too_deep_says_so(tmp_path):
    source = """__attribute__((noipa)) long down(long n) { volatile char room[1000] = {0};
        if (n) return down(n - 1) + room[0]; for (long i = 0; i < 200000000; i++) room[0]; return 0; }
        int main(void) { return down(500); }"""
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", tmp_path / "deep"], input=source, text=True, check=True
    )
    assert share(profiled(tmp_path, "./deep"), r"^deep;\[cut short\];down;down") > 0.9
    assert "end in [cut short]" in " ".join(command("profile", tmp_path / "trace").stdout.split())


def test_a_stripped_program_of_debian_and_its_library(tmp_path):
    shutil.copy(shutil.which("python3.11", path="/usr/bin"), tmp_path / "data")
    stacks = profiled(tmp_path, need_program("xz"), "-T1", "-3", "data")
    assert share(stacks, r"__libc_start_main;.*;lzma_code;liblzma") > 0.9
    assert share(stacks, "cut short") < 0.01


def test_names_are_demangled(tmp_path):
    source = """namespace robot { template <class T> struct Arm { [[gnu::noipa]] void move() {
        for (volatile T i = 0; i < 200000000; i = i + 1); } }; }
        int main() { robot::Arm<long>().move(); }"""
    subprocess.run(
        ["g++", "-O2", "-xc++", "-", "-o", tmp_path / "arm"], input=source, text=True, check=True
    )
    assert share(profiled(tmp_path, "./arm"), "main;robot::Arm<long( int)?>::move") > 0.9


def test_generated_code_is_named_by_its_map(tmp_path):
    node = [need_program("node"), "--expose-gc", "--perf-basic-prof", PROGRAMS / "busy.js", 100_000]
    stacks = profiled(tmp_path, *node)
    [process] = {
        t["tid"] for t in answer("profile", "--by=thread", tmp_path / "trace")["threads"][:1]
    }
    subprocess.run(["rm", "-f", f"/tmp/perf-{process}.map"], check=True)
    assert share(stacks, r"node::Start.*main [^;]*busy\.js") > 0.3


@pytest.mark.arm
def test_go(tmp_path):
    program = compiled(tmp_path, "summing.go")
    stacks = profiled(tmp_path, program)
    # On an emulated machine, Go's own monitor and pre-emption take about a fifth of the time.
    assert share(stacks, "main.sum") > 0.5
    assert share(stacks, "runtime.main;main.main;main.sum") > 0.95 * share(stacks, "main.sum")


@needs_root
def test_the_profile_is_perfs(tmp_path):
    """Both sample the same run."""
    perf = [
        need_program("perf"),
        "record",
        "-qN",
        "-e",
        "cpu-clock",
        "-F",
        "4001",
        "-o",
        "perf.data",
    ]
    run = record(tmp_path, "faults", ["--sample=3989"], wrapper=[*perf, "--"])
    words = ["perf", "script", "-i", tmp_path / "perf.data", "-F", "ip,sym", "--comms", "causes"]
    theirs = [line.split()[-1] for line in subprocess.check_output(words, text=True).splitlines()]
    [ours] = [
        t for t in answer("profile", "--by=thread", run.trace)["threads"] if t["name"] == "causes"
    ]
    kernel = [function for function in ours["functions"] if function["file"] == "[kernel]"]
    for function in kernel[:3]:
        own = function["self_ns"] / ours["total_ns"]
        assert own == pytest.approx(theirs.count(function["name"]) / len(theirs), abs=0.1)
    assert sum(function["self_ns"] for function in kernel[:3]) > ours["total_ns"] / 5


@needs_root
def test_waits_by_thread(tmp_path):
    run = record(tmp_path, "pipes")
    report = answer("profile", "--off-cpu", "--by=thread", run.trace)
    threads = {t["name"]: by_name(t) for t in report["threads"]}
    # Some kernels fire no tracepoint while certain threads run. A wait that ends then is set aside.
    for thread, function, share_off in [
        ("causes", "ask_parser", 0.2),
        ("store", "pause_long", 0.05),
    ]:
        missing = run.planted_ns - threads[thread][function]["total_ns"]
        slack = share_off * run.planted_ns
        assert -slack <= missing <= slack + min(report["set_aside_ns"], run.planted_ns / 4)
    assert share(folded(run.trace, "--off-cpu"), "^store;.*;pause_long;.*clock_nanosleep") > 0.2


def test_pprof_reads_the_export(tmp_path):
    run = record(tmp_path, "branch", ["--sample"], before=UNPRIVILEGED)
    command("export", "--to=pprof", "-o", tmp_path / "profile", run.trace)
    words = [
        need_program("go"),
        "tool",
        "pprof",
        "-top",
        "-unit=ns",
        "-symbolize=none",
        tmp_path / "profile",
    ]
    rows = [line.split() for line in subprocess.check_output(words, text=True).splitlines()]
    [total] = [row[3] for row in rows if row[-1] == "slow_branch"]
    assert total == f"{by_name(answer('profile', run.trace))['slow_branch']['total_ns']}ns"


@needs_root
@pytest.mark.arm
def test_perfetto_gets_samples_interrupts_and_each_calls_states(tmp_path):
    run = record(tmp_path, "branch")
    why, profile = run.why(), answer("profile", run.trace)
    samples, leaves, states, interrupts = export_and_query(
        [run.trace],
        tmp_path,
        "select count(*) as n from perf_sample",
        """select count(*) as n from perf_sample join stack_profile_callsite c on c.id = callsite_id
            join stack_profile_frame f on f.id = frame_id where f.name = 'spin'""",
        """select key, sum(int_value) as ns from slice join args using (arg_set_id)
            where name = 'handle_request' and key like '%why%' group by key""",
        """select count(*) as n from slice join track on track.id = track_id
            where track.name like 'Interrupts on CPU %' and slice.name = 'timer' and dur > 0""",
    )
    assert samples == [(profile["samples"],)]
    assert (
        leaves[0][0] * profile["total_ns"]
        == by_name(profile)["spin"]["self_ns"] * profile["samples"]
    )
    found = {re.search(r"[a-z]+_ns", key)[0]: ns for key, ns in states}
    assert found == {
        key: ns for key, ns in why.items() if key.endswith("_ns") and key != "total_ns"
    }
    assert interrupts[0][0] > 100


def test_a_trace_without_samples_names_the_option():
    run = command("profile", EXAMPLE, check=False)
    assert (run.returncode, "--sample" in run.stderr) == (1, True)
