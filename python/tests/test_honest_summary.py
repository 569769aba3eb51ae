"""What was not recorded is reported, with its cause."""

import re
import signal

import pytest
from driving import running
from probing import UNPRIVILEGED, compiled, each_backend, probe
from traces import COMMAND, ROOT, answer, build, command
from watching import (
    mentions,
    recorded_returns,
    under,
    with_tracepoints,
)

pytestmark = pytest.mark.alone

RECORD = ["record", "-o", "trace"]


@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ("--function", "wrok"),
        ("--function", "main,wrok"),
        ("--function", "main@wrok"),
        ("--event", "example:wrok"),
        ("--mark", "wrok"),
    ],
)
def test_each_pattern_that_matches_nothing_is_named(option, pattern, tmp_path):
    with_tracepoints(tmp_path, "ticking.c")
    matching = ["--function=wor?", "--event=exam*", "--event=ichno:*"]
    watch = under([*RECORD, *matching, option, pattern], tmp_path, "./ticking 1 10")
    assert "wrok" in watch.summary
    assert not mentions(watch.summary, r"wor\?|exam\*")
    assert recorded_returns(tmp_path / "trace")["work"] == 10


def test_a_thread_with_tracepoints_and_calls_counts_once(tmp_path):
    with_tracepoints(tmp_path, "ticking.c")
    watch = under([*RECORD, "--function=work"], tmp_path, "./ticking 3 10")
    assert re.findall(r"(\d+) threads?\b", watch.summary)[0] == "3"


def test_names_past_the_limit_take_no_room_from_other_files(tmp_path):
    lines = [".text", ".globl main", "main: xorl %eax, %eax", "ret"]
    for number in range(4500):
        name = f"big_{number}_{'x' * 2000}"
        lines += [f".type {name}, @function", f"{name}: movl $1, %eax", "ret", f".size {name}, 6"]
    lines.append('.section .note.GNU-stack, "", @progbits\n')
    build(tmp_path, "\n".join(lines), language="assembler")
    with_tracepoints(tmp_path, "ticking.c")
    under([*RECORD, "--function=big_*,work"], tmp_path, "./program && ./ticking 1 100")
    counts = answer("info", tmp_path / "trace")["by_name"]
    assert counts == {"ichno:call": 100, "ichno:return": 100, "example:tick": 100}


def test_a_program_that_wants_an_absent_old_lttng_is_explained(tmp_path):
    name = "liblttng-ust.so.0"
    absent = compiled(tmp_path, "work.c", "-shared", "-fPIC", f"-Wl,-soname,{name}", output=name)
    work = compiled(tmp_path, "work.c", "-Wl,--no-as-needed", absent)
    absent.unlink()
    run = command("record", "-o", tmp_path / "trace", "--", work, check=False)
    own_lines = re.sub(r".*error while loading shared libraries.*", "", run.stderr)
    assert run.returncode != 0
    assert name in own_lines


@each_backend
@pytest.mark.parametrize("length", [511, 512, 2000])
def test_a_string_is_whole_or_is_said_to_be_cut(backend, length, tmp_path):
    measured = compiled(tmp_path, "measured.c", "-O1", "-g")
    script = 'probe process.function("handle") { println(strlen(user_string($text))) }'
    run = probe(backend, [measured, "string", length], "-e", script)
    assert min(length, 511) <= int(run.stdout) <= length
    assert mentions(run.stderr, r"\bcut\b|truncat") == (int(run.stdout) < length), run.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        [*RECORD, "--function=work"],
        [*RECORD, "--function=work", "--ctf=2"],
        ["probe", "-o", "trace", "-e", 'global n probe process.function("work") { n++ }'],
    ],
    ids=["record", "ctf-2", "probe"],
)
@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "finished"])
def test_check_tells_a_recording_that_did_not_finish(arguments, is_killed, tmp_path):
    driven = compiled(tmp_path, "driven.c", "-O1")
    with running(tmp_path, *UNPRIVILEGED, COMMAND, *arguments, "--", driven) as server:
        server.ask("work 50")
        server.await_file(tmp_path / "trace/metadata")
        if is_killed:
            server.process.kill()
        server.finish()
    kinds = [finding["kind"] for finding in answer("check", tmp_path / "trace")["findings"]]
    assert kinds == (["unfinished"] if is_killed else [])
    assert command("check", tmp_path / "trace", check=False).returncode == int(is_killed)


def test_a_trace_of_format_1_promises_no_closing_mark():
    assert answer("check", ROOT / "fixtures/1/recorded-1.8")["findings"] == []


@pytest.mark.root
@pytest.mark.parametrize("point", ['process("./driven")', "process"])
@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_running_program_is_probed_in_the_file_that_it_maps(point, change, tmp_path):
    driven = compiled(tmp_path, "driven.c", "-O1", "-g")
    edited = compiled(tmp_path, "driven.c", "-O0", "-g", "-DEDITED", output="edited")
    script = f"""global n probe begin {{ println("ready") }}
        probe {point}.function("work").return {{ n += @entry($n) }}
        probe end {{ println(n) }}"""
    with running(tmp_path, driven) as server:
        server.ask("work 1")
        driven.unlink()
        if change == "replaced":
            edited.rename(driven)
        with running(tmp_path, COMMAND, "probe", "-x", server.process.pid, "-e", script) as prober:
            assert prober.read_line() == "ready\n"
            server.ask("work 100")
            prober.process.send_signal(signal.SIGTERM)
            assert prober.finish() == "4950\n", prober.stderr()


def test_an_unwinder_without_symbols_is_named(tmp_path):
    flags = ["-O2", "-s", "-rdynamic", "-static-libgcc", "-static-libstdc++"]
    compiled(tmp_path, "failing.cpp", *flags)
    watch = under(["record", "-o", "trace", "--function=main"], tmp_path, "./failing hot")
    assert "no unwinder with symbols" in watch.summary
