"""Runs the manual's Python examples, and every command of its tutorials."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from needs import need_program
from traces import COMMAND, ROOT, START, answer, public, threaded

EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
}
# It looks at the page, and presses Ctrl-C.
BROWSER = f"""#!{sys.executable}
import os, sys, urllib.request
try:
    page = urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1]).read()
    open("page.html", "wb").write(page)
finally:
    os.kill(os.getppid(), 2)
"""


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.usefixtures("package")
def test_example_runs(name):
    assert subprocess.check_output([sys.executable, "-c", EXAMPLES[name]], cwd=ROOT)


def follow(tutorial, home):
    text = (ROOT / "docs/tutorials" / tutorial).read_text()
    steps = [
        code if language == "sh" else shlex.join([sys.executable, "-c", code])
        for language, code in re.findall(r"(?s)```(sh|python)\n(.*?)```", text)
    ]
    (home / "examples").symlink_to(ROOT / "examples")
    (home / "xdg-open").write_text(BROWSER)
    (home / "xdg-open").chmod(0o755)
    (home / "ichno").symlink_to(COMMAND)
    path = f"{home}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = os.environ | {"HOME": home, "PATH": path}
    words = ["bash", "-e", "-c", "\n".join(steps)]
    output = subprocess.check_output(words, cwd=home, env=settings, text=True, timeout=300)
    assert ("ichno view" in text) == (home / "page.html").exists()
    return output


@pytest.mark.root
def test_slow_requests(tmp_path):
    # The tools' package has no service, and this file is the server under another name.
    shutil.copy(need_program("redis-check-rdb"), tmp_path / "redis-server")
    output = " ".join(follow("slow-requests.md", tmp_path).split())
    assert re.search(r"beforeSleep: the slowest 1% take [^:]* more: ", output)
    assert "in fdatasync under flushAppendOnlyFile" in output
    assert "processCommand redis-server" in output


def test_slow_calls(tmp_path):
    output = follow("slow-calls.md", tmp_path)
    # Five flushes in the trace, and five in the second run.
    assert len(re.findall(r"handle_request took \d+ us .* cache_flush \d{4}", output)) == 10


def test_blackouts(tmp_path):
    output = follow("blackouts.md", tmp_path)
    found = re.findall(r"cycle (\d+): beams \[(\d)\] are NaN", output)
    assert found == [("250", "2"), ("550", "5"), ("850", "8")]
    assert re.findall(r"number = (\d+), speed = -?nan", output) == ["250", "550", "850"]


@pytest.mark.parametrize("source", ["made", "tc-ros2"])
def test_ros2_plot(tmp_path, source):
    trace, names = tmp_path / ".ros/tracing/demo", ["ros2:callback_start", "ros2:callback_end"]
    trace.parent.mkdir(parents=True)
    if source == "made":
        events = [(7, START + n * n, names[n % 2], 1, 9) for n in range(1, 9)]
        threaded(trace, dict.fromkeys(names, "procname callback"), events)
    else:
        trace.symlink_to(public(source))
    [all_] = answer("latency", "--from", names[0], "--to", names[1], trace)["groups"]
    output = follow("ros2-plot.md", tmp_path)
    assert output.endswith(f"{all_['count']} callbacks, the slowest of {all_['max_ns']} ns\n")
    assert (tmp_path / "callbacks.png").read_bytes().startswith(b"\x89PNG")
