"""Finds the commands in a page of the manual, runs them, and compares what they print.

`docs/development.md` describes the kinds of block.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from traces import COMMAND, ROOT

TIME_OF_DAY = r"\d\d:\d\d:\d\d\.\d{9}"
VARYING = [
    # The thread in a table of slowest cases, and the ids in an event's context.
    (rf"(?<={TIME_OF_DAY}) +\d+$", " ID"),
    (r"\b(vpid|vtid) = \d+", r"\1 = ID"),
    # The time since the previous event, and the host's name after it.
    (r"\(\+[\d?]\.[\d?]{9}\) \S+", "(DELTA) HOST"),
    (TIME_OF_DAY, "TIME"),
    (r"\b\d[\d.]* (ns|µs|ms|s)\b", "DURATION"),
    (r"\bframe = 0x[0-9A-F]+", "frame = ADDRESS"),
    (r"(?<=http://127\.0\.0\.1:)\d+/[0-9a-f]{32}/", "PORT/TOKEN/"),
    # Columns are as wide as their durations.
    (r"^ +", ""),
    (r" +", " "),
]
# What the manual calls the folder in which its commands run.
FOLDER = "/opt/demo"
SEPARATOR = "\x1e"
# It looks at the page, and presses Ctrl-C.
BROWSER = f"""#!{sys.executable}
import os, sys, urllib.request
try:
    page = urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1]).read()
    open("page.html", "wb").write(page)
finally:
    os.kill(os.getppid(), 2)
"""


@dataclass
class Step:
    command: str
    # What the page says that it prints, if it says so.
    shown: str | None = None
    varies: bool = False
    # "root" or "package", as in `needs.py`.
    need: str | None = None


def console_steps(block, varies):
    before, *entries = re.split(r"(?m)^\$ ", block)
    assert not before, f"a console block must begin with a command: {before}"
    need = "root" if "$ sudo " in block else None
    for entry in entries:
        # As in a shell, a command goes on in the next line while a quote is open.
        command, shown = re.fullmatch(r"(?s)((?:'[^']*'|[^'\n])*)\n(.*)", entry).groups()
        yield Step(command, shown, varies, need)


def steps_of(text):
    steps = []
    blocks = r"(?ms)^```([^\n]*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?"
    for match in re.finditer(blocks, text):
        language, code, shown = match.groups()
        if language.startswith("console"):
            assert language in ("console", "console varies"), language
            steps += console_steps(code, varies=language == "console varies")
        elif language == "sh":
            steps.append(Step(code))
        elif language == "python":
            steps.append(Step(shlex.join([sys.executable, "-c", code]), shown, need="package"))
    return steps


def lines_of(text, varies):
    lines = text.splitlines()
    if varies:
        for pattern, replacement in VARYING:
            lines = [re.sub(pattern, replacement, line) for line in lines]
    return lines


def agrees(shown, printed, varies):
    pattern = "".join(
        r"(?:.*\n)+?" if line == "..." else re.escape(line) + "\n"
        for line in lines_of(shown, varies)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(printed, varies))))


def furnish(home):
    """Makes `home` look like a checkout, and returns the environment of a shell there."""
    (home / "examples").symlink_to(ROOT / "examples")
    tools = home / "bin"
    tools.mkdir(exist_ok=True)
    (tools / "ichno").symlink_to(COMMAND)
    # Steps with `sudo` run only in tests that are root already.
    for name, text in [("xdg-open", BROWSER), ("sudo", '#!/bin/sh\nexec "$@"\n')]:
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    # A session of the manual must see no other program than its own.
    homes = dict.fromkeys(["HOME", "ICHNO_HOME", "LTTNG_HOME"], str(home))
    path = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | homes | {"PATH": path, "TZ": "UTC"}


def run(steps, home):
    """Runs the steps in one shell, and returns what each printed on both of its outputs."""
    settings = furnish(home)
    script = "".join(f"{step.command}\nprintf {SEPARATOR}\n" for step in steps)
    log = home / "output.log"
    with log.open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=home,
            env=settings,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        status = shell.wait(timeout=300)
    finally:
        # A step that fails can leave a background job or a session behind.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
        subprocess.run(
            [COMMAND, "session", "destroy"], env=settings, capture_output=True, check=False
        )
    *outputs, rest = log.read_text().replace(str(home), FOLDER).split(SEPARATOR)
    assert status == 0, f"$ {steps[len(outputs)].command}\nexits with {status} after:\n{rest}"
    return outputs


def follow(steps, home):
    """Holds each step to the output that is shown, and returns all that was printed."""
    outputs = run(steps, home)
    for step, printed in zip(steps, outputs, strict=True):
        if step.shown is not None:
            assert agrees(step.shown, printed, step.varies), (
                f"$ {step.command}\nthe manual shows:\n{step.shown}\nbut it prints:\n{printed}"
            )
    opens_viewer = any("ichno view" in step.command for step in steps)
    assert opens_viewer == (home / "page.html").exists()
    return "".join(outputs)
