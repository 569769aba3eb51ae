"""Talks to `programs/driven.c`, and to ichno, while they run."""

import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

PATIENCE_SECONDS = 20


class Running:
    def __init__(self, process, folder):
        self.process = process
        self.errors = folder / f"stderr-{process.pid}"

    def read_line(self):
        """Reads a byte at a time, so that `select` knows of all that is left."""
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
                pytest.fail(f"no line came in {PATIENCE_SECONDS} s: {self.stderr()}")
            byte = self.process.stdout.read(1)
            assert byte, f"the output ended: {self.stderr()}"
            line += byte
        return line.decode()

    def ask(self, request):
        self.process.stdin.write(f"{request}\n".encode())
        assert self.read_line() == "ok\n", request

    def await_file(self, path):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (path.exists() and path.stat().st_size > 0):
            assert time.monotonic() < deadline, f"{path} was not written: {self.stderr()}"
            time.sleep(0.01)

    def finish(self, timeout=PATIENCE_SECONDS):
        """Ends the input, and returns the rest of the output."""
        stdout, _ = self.process.communicate(timeout=timeout)
        return stdout.decode()

    def stderr(self):
        return self.errors.read_text()


@contextlib.contextmanager
def running(folder, *words):
    """Starts a command in a process group of its own, of which nothing outlives the block."""
    errors = folder / "stderr"
    with errors.open("wb") as stderr:
        process = subprocess.Popen(
            list(map(str, words)),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            start_new_session=True,
        )
    command = Running(process, folder)
    errors.rename(command.errors)
    with process:
        try:
            yield command
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def child_named(pid, name):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    [found] = [
        child for child in children if Path(f"/proc/{child}/comm").read_text() == f"{name}\n"
    ]
    return found


def stop(pid):
    """Returns when the signal has taken effect. The process must be a child of this one."""
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
