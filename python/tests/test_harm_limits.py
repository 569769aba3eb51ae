"""ichno stays within the program's limits, stacks and seccomp filter."""

import pytest
from probing import UNPRIVILEGED, compiled
from traces import answer, build
from watching import (
    alone,
    each_patching_way,
    mentions,
    unharmed,
    watch_functions,
    with_tracepoints,
)

RECORD = ["record", "-o", "trace", "--function=work"]
READING = """global paths
probe process("./sandboxed").function("work") { paths[user_string($path, "unread")]++ }
probe end { foreach (path in paths) println(paths[path], " ", path) }"""


@pytest.fixture
def limited(tmp_path):
    return compiled(tmp_path, "limited.c", "-O1")


def attempted(trace):
    info = answer("info", trace)
    return info["events"] + info["lost_events"]


@each_patching_way
def test_buffers_leave_the_program_its_address_space(way, limited, tmp_path):
    watch = watch_functions(way, tmp_path, "ulimit -v 512000; ./limited allocate", limited)
    assert watch.returns == {"work": 8}


def test_a_buffer_that_cannot_be_mapped_loses_only_the_programs_events(tmp_path):
    compiled(tmp_path, "work.c", "-O1")
    unharmed([*RECORD, "--buffer-size=1G"], tmp_path, "ulimit -v 500000; ./work")
    assert attempted(tmp_path / "trace") == 200


@each_patching_way
@pytest.mark.parametrize("scene", ["lock-first", "lock-last"])
def test_memory_can_be_locked_under_the_usual_limit(way, scene, limited, tmp_path):
    watch = watch_functions(way, tmp_path, f"ulimit -l 8192 && ./limited {scene}", limited)
    assert watch.returns == {"work": 8}


@each_patching_way
@pytest.mark.parametrize("limit", ["-n 4", "-f 1"], ids=["descriptors", "file-size"])
def test_other_limits(way, limit, tmp_path):
    work = compiled(tmp_path, "work.c", "-O1")
    watch = watch_functions(way, tmp_path, f"ulimit {limit} && ./work", work)
    assert watch.returns == {"work": 100} or mentions(watch.summary, "limit|descriptor")


@each_patching_way
def test_a_small_limit_on_data(way, tmp_path):
    work = compiled(tmp_path, "work.c", "-O1")
    assert watch_functions(way, tmp_path, "ulimit -d 1536 && ./work", work).returns == {"work": 100}


@each_patching_way
def test_a_first_hit_fits_in_two_kibibytes_of_stack(way, limited, tmp_path):
    sizes = range(16384, 4096, -256)
    most = next(size for size in sizes if alone(tmp_path, f"./limited stack {size}").status == 0)
    watch = watch_functions(way, tmp_path, f"./limited stack {most - 2048}", limited)
    assert watch.returns == {"work": 1}


@pytest.mark.root
@pytest.mark.parametrize("mode", ["discard", "overwrite"])
@pytest.mark.parametrize("source", ["tracepoint", "function"])
def test_a_warm_real_time_thread_never_enters_the_kernel(source, mode, tmp_path):
    with_tracepoints(tmp_path, "realtime.c")
    options = ["--function=work"] if source == "function" else []
    arguments = ["record", "-o", "trace", "--mode", mode, *options]
    watch = unharmed(arguments, tmp_path, f"./realtime {source}", before=[])
    assert watch.outcome.stdout == "0 faults, 0 calls\n"
    assert attempted(tmp_path / "trace") == (202_000 if options else 101_000)


@pytest.fixture
def sandboxed(tmp_path):
    return compiled(tmp_path, "sandboxed.c", "-O1", "-g")


SANDBOXES = {
    "prctl": "./sandboxed {} prctl",
    "seccomp": "./sandboxed {} seccomp",
    "wrapper": "./sandboxed {} prctl ./sandboxed none prctl",
}
each_sandbox = pytest.mark.parametrize("sandbox", SANDBOXES)
each_policy = pytest.mark.parametrize("policy", ["deny", "allow"])


@each_sandbox
@each_policy
def test_recording_in_a_sandbox(sandbox, policy, sandboxed, tmp_path):
    watch = watch_functions("record", tmp_path, SANDBOXES[sandbox].format(policy), sandboxed)
    # An allow-list may leave no way to get a buffer or a patch.
    is_excused = policy == "allow" and mentions(watch.summary, "seccomp")
    assert watch.returns == {"work": 100} or is_excused, watch.summary


@each_sandbox
@each_policy
def test_reading_memory_in_a_sandbox(sandbox, policy, sandboxed, tmp_path):
    arguments = ["probe", "--backend=patch", "-e", READING]
    watch = unharmed(arguments, tmp_path, SANDBOXES[sandbox].format(policy))
    assert watch.stdout == "100 /index.html\n" or mentions(watch.summary, "seccomp"), watch.summary


def test_reading_memory_where_ichno_shares_the_sandbox(sandboxed, tmp_path):
    before = [*UNPRIVILEGED, sandboxed, "deny", "prctl", "/usr/bin/env"]
    arguments = ["probe", "--backend=patch", "-e", READING]
    watch = unharmed(arguments, tmp_path, "./sandboxed none prctl", before)
    assert watch.stdout == "100 /index.html\n" or mentions(watch.summary, "seccomp"), watch.summary


@pytest.mark.root
@each_sandbox
def test_the_kernel_reads_memory_in_any_sandbox(sandbox, sandboxed, tmp_path):
    arguments = ["probe", "--backend=kernel", "-e", READING]
    watch = unharmed(arguments, tmp_path, SANDBOXES[sandbox].format("allow"), before=[])
    assert watch.stdout == "100 /index.html\n"


@pytest.mark.parametrize("options", [[], ["--no-tsc"], ["--depth=1"], ["--arg=arg1"]], ids=str)
@pytest.mark.parametrize("scene", ["strict", "no-tsc"])
def test_a_program_without_a_clock_loses_only_its_events(scene, options, tmp_path):
    compiled(tmp_path, "unusual.c", "-O1")
    watch = unharmed([*RECORD, *options], tmp_path, f"./unusual {scene}")
    assert "2 events kept, 20 lost" in watch.summary and "clock off" in watch.summary


def test_a_program_without_a_clock_can_ask_for_a_snapshot(tmp_path):
    with_tracepoints(tmp_path, "clockless.c")
    unharmed(["record", "-o", "trace", "--mode=overwrite"], tmp_path, "./clockless")


def test_a_log_call_that_is_not_recorded_keeps_errno(tmp_path):
    source = """#include <errno.h>
        #include <lttng/tracef.h>
        int main(void) {
            for (int n = 0; n < 3; n++) {
                errno = EDOM;
                lttng_ust_tracef("%d", n);
                if (errno != EDOM) return 1;
            }
        }"""
    build(tmp_path, source, "-llttng-ust")
    unharmed(["env"], tmp_path, "./program")
    unharmed(["record", "-o", "trace", "-e", "other"], tmp_path, "./program")
