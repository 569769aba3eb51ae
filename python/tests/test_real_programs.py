"""Servers and runtimes give the same results with every function recorded, or probed."""

import shlex

import pytest
from driving import running
from probing import KERNEL, UNPRIVILEGED
from traces import COMMAND, answer
from watching import (
    Outcome,
    counted_returns,
    kept_apart,
    privilege_of,
    take_outcome,
)
from workloads import PATIENCE_SECONDS, WORKLOADS, Go

pytestmark = pytest.mark.slow
PATCHABLE = ["redis", "nginx", "node", "java"]
RECORD = [COMMAND, "record", "-o", "trace", "--function=*"]


def run(workload, size, tracer):
    """Returns what the program replied and did, and the tracer's two outputs."""
    line = shlex.join(map(str, workload.command(size)))
    with running(workload.folder, *tracer, "sh", "-c", kept_apart(line)) as started:
        replies = workload.drive(size, started)
        stdout = started.finish(PATIENCE_SECONDS)
    assert started.process.returncode == 0, started.stderr()
    return (replies, take_outcome(workload.folder)), stdout, started.stderr()


def untraced(workload, size):
    (replies, outcome), _, _ = run(workload, size, UNPRIVILEGED)
    assert outcome.status == 0, outcome
    assert replies or outcome.stdout
    return replies, outcome


@pytest.mark.parametrize("name", PATCHABLE)
def test_every_function_is_recorded(name, tmp_path):
    workload = WORKLOADS[name](tmp_path)
    expected = untraced(workload, workload.large)
    tracer = [*UNPRIVILEGED, *RECORD, "--mode=block", "--max-size=32M", "--"]
    results, _, summary = run(workload, workload.large, tracer)
    assert results == expected, summary
    info = answer("info", tmp_path / "trace")
    # The events of deleted files count as lost. The shell alone would give a few thousand.
    assert info["events"] + info["lost_events"] > 1_000_000
    assert info["by_name"]["ichno:return"] > 100_000


@pytest.mark.root
def test_every_function_of_a_go_server_is_recorded(tmp_path):
    """No shell stands between, so that `*` puts the kernel's probes in the private file alone."""
    workload = Go(tmp_path)
    size = workload.small
    expected = untraced(workload, size)
    with running(tmp_path, *RECORD, "--max-size=256M", "--", *workload.command(size)) as started:
        replies = workload.drive(size, started)
        stdout = started.finish(PATIENCE_SECONDS)
    outcome = Outcome(started.process.returncode, stdout, (tmp_path / "program.err").read_text())
    assert (replies, outcome) == expected, started.stderr()
    groups = answer("latency", "--calls", tmp_path / "trace")["groups"]
    counts = {group["key"]["function"]: group["count"] for group in groups}
    assert counts.get(workload.per_request) == size, started.stderr()
    assert len(counts) > 500


def probing_script(files):
    # A launcher may be stripped of every name, which `?` allows.
    points = ", ".join(f'process("{file}").function("*").return?' for file in files)
    return f"""global returns
        probe {points} {{ returns[ppfunc()]++ }}
        probe end {{ foreach (name in returns) println("returns ", returns[name], " ", name) }}"""


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "patch") for name in PATCHABLE),
        *(pytest.param(name, "kernel", marks=KERNEL.marks) for name in WORKLOADS),
    ],
)
def test_every_function_has_a_return_probe(name, backend, tmp_path):
    workload = WORKLOADS[name](tmp_path)
    size = workload.large if backend == "patch" else workload.small
    expected = untraced(workload, size)
    options = ["--backend", backend, "-e", probing_script(workload.files)]
    if backend == "patch":
        options.append("--mode=block")
    tracer = [*privilege_of(backend), COMMAND, "probe", *options, "--"]
    results, stdout, summary = run(workload, size, tracer)
    assert results == expected, summary
    returns = counted_returns(stdout)
    assert len(returns) > 100, summary
    assert returns.total() > (100_000 if backend == "patch" else 5000)
    if workload.per_request:
        # A few requests come beside the load.
        assert size <= returns[workload.per_request] <= size + 10, summary
