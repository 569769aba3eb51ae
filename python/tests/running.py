"""Starts programs that ichno then attaches to, in a home where no other program is."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest
from probing import PROGRAMS, UNPRIVILEGED, compiled, ichno
from traces import COMMAND, answer, printed
from watching import with_tracepoints

PATIENCE = 30
each_tracer = pytest.mark.parametrize("tracer", ["own", "lttng"])


def build_servers(folder):
    flags = ["-O2", "-DLTTNG", f"-I{PROGRAMS}", "-llttng-ust", "-ldl"]
    return {
        "own": with_tracepoints(folder, "serving.c"),
        "lttng": compiled(folder, "serving.c", *flags, output="serving-lttng"),
    }


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come true in time"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def values(trace, name="app:tick", field="seq"):
    return [event["fields"][field] for event in printed(trace) if event["name"] == name]


class Server:
    """A process of `serving.c`."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        assert process.stdout.readline() == "ready\n"

    def order(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ok\n"


class World:
    """Ends all that a test has started."""

    def __init__(self, folder, servers):
        self.folder, self.servers = folder, servers
        self.stack = ExitStack()

    def start(self, *words, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(list(map(str, words)), text=True, **pipes | options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def ichno(self, *words, before=UNPRIVILEGED):
        return self.start(*before, COMMAND, *words)

    def serve(self, tracer="own", *options):
        """With options, or for LTTng, it is started under `ichno env`."""
        under = [COMMAND, "env", *options, "--"] if options or tracer == "lttng" else []
        return Server(self.start(*UNPRIVILEGED, *under, self.servers[tracer]))

    def attach(self, server, trace, *options, target=None, before=UNPRIVILEGED):
        """Returns the recorder, once the server records for it. Requests with the id 0 find that out."""
        recorder = self.ichno(
            "record", "-x", target or server.pid, "-o", trace, *options, before=before
        )

        def has_joined():
            assert recorder.poll() is None, recorder.communicate()
            server.order("request", 0, 0)
            return any(trace.rglob("stream_*"))

        wait_until(has_joined)
        return recorder

    def end(self):
        self.stack.close()
        for session in answer("session", "list")["sessions"]:
            os.kill(session["pid"], signal.SIGKILL)


def finish(process, status=0):
    """Interrupts it, and returns what it has said."""
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, stderr
    return stdout + stderr


def session(*words, **options):
    return ichno("session", *words, before=UNPRIVILEGED, **options)
