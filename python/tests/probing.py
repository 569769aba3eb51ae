"""Builds the programs in `programs/`, and probes them."""

import os
import shlex
import subprocess
from pathlib import Path

import arm
import pytest
from needs import IS_ROOT, need_program
from traces import COMMAND, ROOT

PROGRAMS = Path(__file__).with_name("programs")
SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.stp"))
needs_root = pytest.mark.root
KERNEL = pytest.param("kernel", marks=needs_root)
each_backend = pytest.mark.parametrize("backend", ["patch", KERNEL])
BACKENDS = ["patch", KERNEL, pytest.param("kernel-perf", marks=needs_root)]
# Root without any capability can do no more than an ordinary user.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if IS_ROOT else []


def compiled(folder, name, *flags, compiler=None, output=None):
    source = PROGRAMS / name
    program = folder / (output or source.stem)
    if source.suffix == ".go":
        # Without cgo it is static, as most Go servers are.
        settings = os.environ | {"CGO_ENABLED": "0", "GOCACHE": str(ROOT / "target/go")}
        settings |= {"GOARCH": "arm64"} if arm.IS_ON else {}
        words = [need_program("go"), "build", "-buildvcs=false", "-o", program, *flags, source]
        subprocess.run(words, env=settings, check=True)
        return program
    compilers = {".c": ["cc", "-pthread"], ".cpp": ["g++", "-pthread"], ".rs": ["rustc"]}
    usual, *options = compilers[source.suffix]
    name, *target = arm.compiler(compiler or usual) if arm.IS_ON else [compiler or usual]
    words = [need_program(name), *target, *options]
    subprocess.run([*words, source, "-o", program, *flags], check=True)
    return program


def run_on_host(words, timeout, **options):
    return subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )


# The fixtures `guest` and `machine` replace this, to run the same tests on another kernel.
run_on_machine = run_on_host


def is_on_host():
    return run_on_machine is run_on_host


def execute(words, timeout, **options):
    return run_on_machine(words, timeout, **options)


def shell(script, folder, before=(), timeout=120):
    """Runs a script in `folder`, with the command in `$ICHNO`."""
    words = [*before, "sh", "-c", f"ICHNO={shlex.quote(str(COMMAND))}\n{script}"]
    return execute(words, timeout, cwd=folder)


def ichno(*arguments, before=(), status=0, timeout=120, **options):
    run = execute([*before, COMMAND, *map(str, arguments)], timeout, **options)
    assert run.returncode == status, run.stderr
    return run


def probe(backend, command, *arguments, **options):
    line = shlex.join(map(str, command))
    before = UNPRIVILEGED if backend == "patch" else []
    return ichno("probe", "--backend", backend, "-c", line, *arguments, before=before, **options)


def said(body, head=""):
    return ichno("probe", "-e", f"{head} probe oneshot {{ {body} }}").stdout
