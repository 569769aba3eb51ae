"""What is particular to AArch64, and traces that cross between the two kinds of machine."""

import re
import shutil

import arm
import pytest
from probing import UNPRIVILEGED, compiled, ichno, said, shell
from running import build_servers, values
from traces import answer, command, printed, public
from watching import each_way, mentions, watch_functions

pytestmark = [pytest.mark.arm, pytest.mark.only_arm]
PROTECTED = "-mbranch-protection=standard"


def stacks(folder):
    """The samples of its trace, by their stacks."""
    command("export", "--to", "folded", "-o", folder / "folded", folder / "trace")
    lines = [line.rsplit(" ", 1) for line in (folder / "folded").read_text().splitlines()]
    return {stack: int(count) for stack, count in lines}


@each_way
@pytest.mark.parametrize("flags", ["-pie", "-no-pie"])
def test_awkward_instructions_move_and_every_register_is_kept(way, flags, tmp_path):
    program = compiled(tmp_path, "awkward-arm.c", "-O2", flags)
    once = ["holder", "scalable", "paged"]
    expected = dict.fromkeys(once, 1) | {"quiet": 4, "flagged": 2, "if_zero": 2, "if_bit": 2}
    expected |= {"on_flags": 5, "on_zero": 5, "on_bit": 5, "twice": 14}
    watch = watch_functions(way, tmp_path, "./awkward-arm", program, ["*"])
    assert watch.outcome.stdout.startswith(
        "51 1 0 9\n5 1234 ffffffffd503201f\n0 7 8589934592 8 9\n"
    )
    if way == "kernel":
        assert mentions(
            watch.summary, r"refuses .*\bexclusive\b", r"\bliteral\b", r"loop.*\blooping"
        )
    else:
        expected |= {"literal": 1, "looping": 1}
    assert {name: watch.returns[name] for name in expected} == expected


def test_exceptions_cross_patches_and_stubs_with_signed_return_addresses(tmp_path):
    program = compiled(tmp_path, "throwing.cpp", "-O2", PROTECTED)
    words = ["record", "-o", "trace", "--mode=block", "-f", "*", "--", program]
    assert ichno(*words, before=UNPRIVILEGED, cwd=tmp_path).stdout == "caught 3 cleaned 16 at 54\n"
    groups = answer("latency", "--calls", tmp_path / "trace")["groups"]
    [move] = [group for group in groups if "robot::Arm::move" in group["key"].values()]
    assert (move["count"], move["by_exception"], move["without_end"]) == (14, 5, 0)


@pytest.mark.parametrize("tracer", ["own", "lttng"])
def test_tracepoints_are_timed_by_the_generic_timer_and_read_on_both_machines(tracer, tmp_path):
    program = build_servers(tmp_path)[tracer]
    script = f"""cat /sys/devices/system/clocksource/*/current_clocksource
        printf 'tick 5000\\nrequest 1 200000\\n' | $ICHNO record -o trace -- {program} >/dev/null"""
    run = shell(script, tmp_path)
    assert (run.returncode, run.stdout) == (0, "arch_sys_counter\n"), run.stderr
    trace = tmp_path / "trace"
    numbers = values(trace)
    assert numbers == list(range(numbers[0], numbers[0] + 5000))
    times = {event["name"]: event["time_ns"] for event in printed(trace)}
    assert 200e6 <= times["app:request_end"] - times["app:request_begin"] < 400e6
    assert (
        ichno("print", "--clock-seconds", trace).stdout
        == command("print", "--clock-seconds", trace).stdout
    )


@pytest.mark.parametrize("case", ["tc-ros2", "tc-flipping-endianness", "tc-kernel-scp-dest"])
def test_public_traces_read_as_on_the_host(case, tmp_path):
    trace = shutil.copytree(public(case), tmp_path / "trace")
    for words in [["print", "--clock-seconds"], ["info", "--json"]]:
        assert ichno(*words, trace).stdout == command(*words, trace).stdout != ""


@pytest.mark.parametrize(
    "flags", [[], [PROTECTED, "-fomit-frame-pointer"]], ids=["plain", "signed"]
)
def test_stacks_are_whole_through_patches_and_the_vdso(flags, tmp_path):
    program = compiled(tmp_path, "causes.c", "-O2", "-g", *flags)
    words = ["record", "--sample", "-f", "handle_request", "-o", "trace", "--", program, "branch"]
    ichno(*words, cwd=tmp_path)
    inside = [pair for pair in stacks(tmp_path).items() if "handle_request" in pair[0]]
    assert any("clock_gettime" in stack for stack, _ in inside)
    whole = sum(weight for stack, weight in inside if re.search(";(_start|thread_start);", stack))
    assert whole > 0.95 * sum(weight for _, weight in inside) > 0


@pytest.mark.parametrize("way", ["patch", "kernel"])
def test_a_real_program_works_with_its_functions_probed(way, tmp_path):
    system = arm.system()
    program = shutil.copy(system / "usr/bin/sqlite3", tmp_path)
    library = shutil.copy(system / "usr/lib" / arm.TRIPLE / "libsqlite3.so.0", tmp_path)
    query = "with recursive c(n) as (select 1 union all select n + 1 from c limit 50) select sum(n) from c"
    line = f"LD_LIBRARY_PATH={tmp_path} {program} :memory: '{query}'"
    functions = ["*" if way == "patch" else "sqlite3_*"]
    watch = watch_functions(way, tmp_path, line, library, functions)
    assert watch.outcome.stdout == "1275\n"
    assert watch.returns["sqlite3_step"] >= 2
    assert len(watch.returns) > 20


def test_a_signal_handlers_stack_leads_to_the_code_that_it_interrupted(tmp_path):
    program = compiled(tmp_path, "causes.c", "-O2", "-g")
    ichno("record", "--sample", "-o", "trace", "--", program, "signal", cwd=tmp_path)
    handling = {stack for stack in stacks(tmp_path) if "on_signal" in stack}
    assert handling
    assert all(re.search(";_start;.*;send_signal;.*;on_signal", stack) for stack in handling)


def test_system_calls_have_arms_numbers_and_registers(tmp_path):
    program = compiled(tmp_path, "system.c", "-O2")
    ichno("record", "--syscalls", "-o", "trace", "--", program, cwd=tmp_path)
    calls = [(event["name"], event["fields"]) for event in printed(tmp_path / "trace")]
    assert [name for name, _ in calls].count("syscall_exit_getppid") == 7
    [renamed] = [fields for name, fields in calls if name == "syscall_entry_renameat"]
    assert renamed == {"olddfd": -100, "oldname": "saved", "newdfd": -100, "newname": "renamed"}
    [at] = [n for n, call in enumerate(calls) if call[1].get("filename") == "/no/such/file"]
    assert calls[at + 1] == ("syscall_exit_openat", {"ret": -2})


def test_a_kernel_functions_result_is_not_its_first_argument(tmp_path):
    program = compiled(tmp_path, "system.c", "-O2")
    script = """probe kernel.function("do_sys_openat2").return {
        if (pid() == target()) println("open ", @entry($dfd), " ", $return) }"""
    assert "open -100 -2\n" in ichno("probe", "-c", program, "-e", script, cwd=tmp_path).stdout


def test_scripts_know_the_machine():
    page = 16384 if "16k" in arm.KERNEL else 4096
    assert said('println(mem_page_size(), %( arch == "arm64" %? " arm" %))') == f"{page} arm\n"


def test_a_tracepoint_that_only_x86_has_is_said_to_be_missing(tmp_path):
    program = compiled(tmp_path, "system.c", "-O2")
    run = ichno("record", "--kernel", "page_fault_user", "-o", "trace", "--", program, cwd=tmp_path)
    assert "page_fault_user" in run.stderr


def test_the_flags_of_open_keep_their_names_on_the_other_machine(tmp_path):
    ichno("record", "--syscalls", "-o", "trace", "--", "ls", "/bin", cwd=tmp_path)
    script = 'probe syscall.openat { if (filename == "\\"/bin\\"") println(argstr) }'
    words = ["probe", "--trace", tmp_path / "trace", "-e", script]
    assert "|O_DIRECTORY|" in ichno(*words).stdout
    assert command(*words).stdout == ichno(*words).stdout
