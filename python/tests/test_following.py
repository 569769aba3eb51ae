"""The kernel back end follows a target's processes and threads, on every kernel."""

import re

import pytest
from probing import compiled, probe, shell
from traces import answer

COUNTING = """global seen, calls, returns, pairs
probe process("./followed").function("work").call { if ($n >= 0) calls[pid()]++ }
probe process("./followed").function("work").return { if ($return >= 0) returns[pid()]++ }
probe process("./followed").function("work").return {
    if (@entry($n) >= 0) pairs[pid()]++
    else if (!seen[pid()]++) println("seen ", pid())
}
probe end { foreach (p in calls) println("counted ", calls[p], " ", returns[p], " ", pairs[p]) }"""
AWAIT = 'await() { until [ -e "$1" ]; do sleep 0.05; done; }'
PROBE = '"$ICHNO" probe --backend kernel -o trace counting.stp'
TARGETS = {
    "command": PROBE + " -c './followed {scene}' >hits",
    "pid": "./followed {scene} >printed & await started\n" + PROBE + " -x $! >hits && wait $!",
}
# ichno attaches in another way to a file that a process outside the target also maps.
FILES = {
    "private": "{target}",
    "shared": """./followed outsider & outsider=$!
        await outside
        {target}
        status=$?
        : >over
        wait $outsider && exit $status""",
}
EXACT = (100, 100, 100)

each_file = pytest.mark.parametrize("file", FILES)
each_target = pytest.mark.parametrize("target", TARGETS)


def follow(folder, scene, file, target):
    """Returns the calls, the returns and the pairs of the two, for each process that made a call."""
    compiled(folder, "followed.c", "-g", "-O2")
    (folder / "counting.stp").write_text(COUNTING)
    script = FILES[file].format(target=TARGETS[target].format(scene=scene))
    run = shell(f"{AWAIT}\n{script}", folder)
    assert run.returncode == 0, run.stderr
    counts = re.findall(r"counted (\d+) (\d+) (\d+)", (folder / "hits").read_text())
    return [tuple(map(int, numbers)) for numbers in counts]


def finding_kinds(trace):
    return {finding["kind"] for finding in answer("check", trace)["findings"]}


@each_file
@each_target
def test_a_return_counts_once_among_several_processes(machine, file, target, tmp_path):
    assert follow(tmp_path, "family", file, target) == [EXACT] * 4


@each_file
@each_target
def test_hits_go_on_after_the_main_thread_ends(machine, file, target, tmp_path):
    counts = follow(tmp_path, "main-ends", file, target)
    # Before Linux 6.10, a probe of one process ends with a thread, and must be attached again.
    version = re.match(r"(\d+)\.(\d+)", shell("uname -r", tmp_path).stdout).groups()
    is_old = tuple(map(int, version)) < (6, 10)
    is_excused = is_old and file == "shared" and finding_kinds(tmp_path / "trace") == {"unprobed"}
    assert counts == [EXACT] or is_excused


def test_threads_that_end_with_their_process_leave_no_window(machine, tmp_path):
    assert follow(tmp_path, "all-end", "shared", "command") == [EXACT]
    assert finding_kinds(tmp_path / "trace") == set()


@each_file
def test_a_process_whose_main_thread_has_ended_can_be_probed(machine, file, tmp_path):
    assert follow(tmp_path, "main-has-ended", file, "pid") == [EXACT]


def test_a_child_is_probed_from_its_first_call_in_a_private_file(machine, tmp_path):
    assert follow(tmp_path, "hasty-child", "private", "command") == [EXACT] * 2
    assert finding_kinds(tmp_path / "trace") == set()


def test_the_gap_before_a_child_is_probed_in_a_shared_file_is_a_finding(machine, tmp_path):
    counts = follow(tmp_path, "hasty-child", "shared", "command")
    assert EXACT in counts
    assert finding_kinds(tmp_path / "trace") == {"unprobed"}


def test_a_return_probe_reads_through_a_pointer_from_the_entry(machine, tmp_path):
    """This needs a map in the kernel, and PREEMPT_RT takes only those that are preallocated."""
    subject = compiled(tmp_path, "subject.c", "-g", "-O2")
    script = 'probe process.function("fill").return { println(user_string(@entry($buffer))) }'
    assert probe("kernel", [subject, "values"], "-e", script).stdout == "filled 42\n"


@each_target
def test_the_target_has_no_tracer(machine, target, tmp_path):
    assert follow(tmp_path, "tracer", "private", target) == [EXACT]
    output = tmp_path / ("printed" if target == "pid" else "hits")
    assert "no tracer" in output.read_text()


@pytest.mark.spoils_guest
def test_children_are_followed_where_yama_forbids_ptrace(guest, tmp_path):
    try:
        assert shell("echo 3 >/proc/sys/kernel/yama/ptrace_scope", tmp_path).returncode == 0
        for file, target in [("private", "command"), ("shared", "command"), ("shared", "pid")]:
            folder = tmp_path / f"{file}-{target}"
            folder.mkdir()
            assert follow(folder, "family", file, target) == [EXACT] * 4
    finally:
        # Only a reboot lowers this setting.
        guest.stop()
