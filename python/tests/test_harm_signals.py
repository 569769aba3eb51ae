"""Signals reach the program as they were meant to, and what befalls ichno does not befall it."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from driving import child_named, running, stop
from needs import need_program
from probing import compiled, execute
from traces import COMMAND, EXECUTABLE, answer
from watching import (
    counted_returns,
    counting_script,
    each_patching_way,
    each_way,
    mentions,
    plugin,
    privilege_of,
    recorded_returns,
    returns_seen,
    watching_arguments,
)

READY = 'probe begin { println("ready") }'
INHERITANCES = {
    "nothing": ["--default-signal"],
    "ignored": ["--ignore-signal=PIPE,INT,HUP,QUIT,TERM,USR1,USR2,XFSZ,CHLD"],
    "blocked": ["--block-signal=INT,TERM,USR1,CHLD,ALRM,RTMIN"],
}
each_misfortune = pytest.mark.parametrize("misfortune", ["SIGSTOP", "SIGKILL"])


@pytest.fixture
def driven(tmp_path):
    plugin(tmp_path)
    return compiled(tmp_path, "driven.c", "-O1", "-g")


def watched(way, driven, before=()):
    words = [*privilege_of(way), *before, COMMAND, *watching_arguments(way, driven)]
    return running(driven.parent, *words, "--", driven)


def attached(server, driven, *options, before=()):
    script = f"{counting_script(driven, ['work'])} {READY}"
    words = [*before, COMMAND, "probe", "-x", server.process.pid, *options, "-e", script]
    return running(driven.parent, *words)


@each_way
@pytest.mark.parametrize("inheritance", INHERITANCES)
def test_dispositions_mask_and_limits_are_inherited(way, inheritance, driven, tmp_path):
    def inherited(*tracer):
        before = [*privilege_of(way), "prlimit", "--nofile=512:", "env", *INHERITANCES[inheritance]]
        run = execute([*before, *tracer, driven, "inheritance"], timeout=30, cwd=tmp_path)
        assert run.returncode == 0, run.stderr
        return re.findall(r"^(?:SigBlk|SigIgn|NoNewPrivs|Max ).*", run.stdout, re.MULTILINE)

    expected = inherited()
    assert len(expected) > 10
    # Python ignores SIGPIPE before a script can ask how it was set, so the wheel cannot do this.
    assert inherited(EXECUTABLE, *watching_arguments(way, driven), "--") == expected


def assert_goes_on(server):
    """A wait of even a third of a second at each `exec` or `dlopen` would miss the deadline."""
    deadline = time.monotonic() + 20
    for _ in range(60):
        for request in ["thread", "fork", "exec", "dlopen", "work 10"]:
            server.ask(request)
            assert time.monotonic() < deadline, "the program is held up"


@each_way
@each_misfortune
def test_a_command_is_not_held_up_by_ichno(way, misfortune, driven):
    with watched(way, driven) as server:
        server.ask("work 1")
        server.process.send_signal(signal.Signals[misfortune])
        said_before = server.stderr()
        assert_goes_on(server)
        assert server.stderr() == said_before


@pytest.mark.root
@each_misfortune
def test_a_running_process_is_not_held_up_by_ichno(misfortune, driven, tmp_path):
    with running(tmp_path, driven) as server:
        server.ask("work 1")
        with attached(server, driven) as prober:
            assert prober.read_line() == "ready\n"
            prober.process.send_signal(signal.Signals[misfortune])
            assert_goes_on(server)
        assert (server.finish(), server.stderr(), server.process.returncode) == ("", "", 0)


@each_patching_way
def test_a_load_does_not_wait_out_a_stopped_ichno(way, driven):
    """The kernel counts each time that a thread sleeps, and one that waits looks every millisecond."""

    def sleeps(pid):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1])

    with watched(way, driven) as server:
        server.ask("work 1")
        program = child_named(server.process.pid, "driven")
        stop(server.process.pid)
        before = sleeps(program)
        server.ask("dlopen")
        assert sleeps(program) - before < 20


@pytest.mark.root
def test_a_probed_file_is_rewritten_while_ichno_is_stopped(driven, tmp_path):
    """The kernel would keep the writer waiting for 45 s, and then leave probes in the new code."""
    edited = plugin(
        tmp_path, "-O0", "-falign-functions=1", "-fstack-protector-all", output="edited"
    )
    arguments = watching_arguments("kernel", tmp_path / "plugin.so")
    with running(tmp_path, COMMAND, *arguments, "--", driven) as server:
        server.ask("dlopen")
        stop(server.process.pid)
        assert execute(["cp", edited, tmp_path / "plugin.so"], timeout=20).returncode == 0
        server.ask("dlopen")
        server.process.send_signal(signal.SIGCONT)
        assert counted_returns(server.finish()) == {"work": 1}
    assert "plugin.so was rewritten" in server.stderr()


@pytest.mark.root
@each_patching_way
def test_a_debugger_attaches_to_a_patched_process(way, driven, tmp_path):
    with watched(way, driven) as server:
        server.ask("work 1")
        program = child_named(server.process.pid, "driven")
        steps = ["break work", "echo ready\\n", "continue", "backtrace", "delete", "finish"]
        words = [need_program("gdb"), "-q", "-nx", "-batch", "-p", program]
        with running(tmp_path, *words, *(f"-ex={step}" for step in steps)) as debugger:
            while debugger.read_line() != "ready\n":
                pass
            server.ask("work 10")
            said = debugger.finish()
        assert mentions(said, r"Breakpoint 1, .*work", r"#\d+ .* main", "Value returned"), said
        server.ask("work 10")
        assert returns_seen(way, tmp_path, server.finish()) == {"work": 21}


@each_patching_way
def test_ichno_catches_up_after_it_was_stopped(way, driven, tmp_path):
    with watched(way, driven) as server:
        server.ask("work 50")
        server.process.send_signal(signal.SIGSTOP)
        server.ask("work 49")
        server.ask("thread")
        server.process.send_signal(signal.SIGCONT)
        assert returns_seen(way, tmp_path, server.finish()) == {"work": 100}


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGRTMIN"])
def test_recording_outlasts_a_signal_to_the_whole_group(name, driven, tmp_path):
    number = signal.Signals[name]
    with watched("record", driven) as server:
        server.ask(f"ignore {number:d}")
        server.ask("work 50")
        os.killpg(server.process.pid, number)
        server.ask("work 50")
        server.finish()
    assert server.process.returncode == 0, server.stderr()
    assert recorded_returns(tmp_path / "trace") == {"work": 100}


@each_way
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR2"])
def test_the_output_is_finished_after_a_signal(way, name, driven, tmp_path):
    with watched(way, driven, before=["env", "--default-signal"]) as server:
        server.ask("work 50")
        server.process.send_signal(signal.Signals[name])
        assert returns_seen(way, tmp_path, server.finish()) == {"work": 50}
    if way == "record":
        assert answer("check", tmp_path / "trace")["findings"] == []


@pytest.mark.root
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_probe_in_the_background_of_a_script_can_be_ended(name, driven, tmp_path):
    """A shell starts its background jobs with SIGINT and SIGQUIT ignored."""
    before = ["env", "--ignore-signal=INT,QUIT"]
    with running(tmp_path, driven) as server:
        server.ask("work 1")
        with attached(server, driven, "-o", "trace", before=before) as prober:
            assert prober.read_line() == "ready\n"
            server.ask("work 50")
            prober.process.send_signal(signal.Signals[name])
            assert counted_returns(prober.finish()) == {"work": 50}
        server.ask("work 1")
    assert answer("check", tmp_path / "trace")["findings"] == []
