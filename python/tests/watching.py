"""Runs a program alone and under ichno, and demands that it cannot tell the difference."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from probing import KERNEL, UNPRIVILEGED, compiled, ichno, shell
from traces import printed

# The ways to watch a function: `record -f`, and a return probe on each back end.
PATCHING = ["record", "patch"]
WAYS = [*PATCHING, KERNEL]
each_patching_way = pytest.mark.parametrize("way", PATCHING)
each_way = pytest.mark.parametrize("way", WAYS)


@dataclass
class Outcome:
    """What the program did."""

    status: int
    stdout: str
    stderr: str


@dataclass
class Watch:
    """What the program did, and what ichno made of it."""

    outcome: Outcome
    stdout: str
    summary: str
    returns: Counter | None = None


def kept_apart(line):
    """A script that sends all that the shell command `line` does to files, away from ichno's output."""
    return f"( {line} ) >program.out 2>program.err; echo $? >program.status"


def take_outcome(folder):
    texts = []
    for name in ["program.status", "program.out", "program.err"]:
        texts.append((folder / name).read_text(errors="replace"))
        (folder / name).unlink()
    status, stdout, stderr = texts
    return Outcome(int(status), stdout, stderr)


def summary_of(run, folder):
    """A test's folder has the test's name, whose words must not pass for ichno's."""
    return run.stderr.replace(str(folder), ".")


def alone(folder, line, before=UNPRIVILEGED):
    shell(kept_apart(line), folder, before)
    return take_outcome(folder)


def under(arguments, folder, line, before=UNPRIVILEGED, **options):
    run = ichno(
        *arguments, "--", "sh", "-c", kept_apart(line), before=before, cwd=folder, **options
    )
    return Watch(take_outcome(folder), run.stdout, summary_of(run, folder))


def unharmed(arguments, folder, line, before=UNPRIVILEGED, **options):
    """Runs `line` alone, where it must succeed, and then under ichno, where it must do the same."""
    expected = alone(folder, line, before)
    assert expected.status == 0, f"it fails without ichno: {expected}"
    watch = under(arguments, folder, line, before, **options)
    assert watch.outcome == expected, f"{watch.outcome}, not {expected}\n{watch.summary}"
    return watch


def counting_script(file, functions):
    points = ", ".join(f'process("{file}").function("{name}").return' for name in functions)
    return f"""global returns
        probe {points} {{ returns[ppfunc()]++ }}
        probe end {{ foreach (name in returns) println("returns ", returns[name], " ", name) }}"""


def watching_arguments(way, file, functions=("work",)):
    """The arguments that make ichno count the returns of functions. `record` takes them in any file."""
    if way == "record":
        return ["record", "-o", "trace", "--details", *(f"--function={name}" for name in functions)]
    return ["probe", "--backend", way, "-e", counting_script(file, functions)]


def privilege_of(way):
    return [] if way == "kernel" else UNPRIVILEGED


def recorded_returns(trace):
    """A call that jumps into another recorded function returns with that one."""
    returns = [
        event
        for event in printed(trace)
        if event["name"] == "ichno:return" or event["fields"].get("target_recorded")
    ]
    return Counter(event["fields"]["function"]["labels"][0] for event in returns)


def counted_returns(stdout):
    lines = re.findall(r"^returns (\d+) (.*)$", stdout, re.MULTILINE)
    return Counter({name: int(count) for count, name in lines})


def returns_seen(way, folder, stdout):
    return recorded_returns(folder / "trace") if way == "record" else counted_returns(stdout)


def watch_functions(way, folder, line, file, functions=("work",), before=None):
    """As `unharmed`, while the returns of `functions` in `file` are counted."""
    before = privilege_of(way) if before is None else before
    watch = unharmed(watching_arguments(way, file, functions), folder, line, before)
    watch.returns = returns_seen(way, folder, watch.stdout)
    return watch


def watch_command(way, folder, words, file):
    """As `watch_functions`, but the program is ichno's own child, and shares its standard error."""
    expected = alone(folder, shlex.join(words))
    assert expected.status == 0, f"it fails without ichno: {expected}"
    run = ichno(*watching_arguments(way, file), "--", *words, before=privilege_of(way), cwd=folder)
    assert re.sub(r"(?m)^returns .*\n", "", run.stdout) == expected.stdout, run.stderr
    returns = returns_seen(way, folder, run.stdout)
    return Watch(expected, run.stdout, summary_of(run, folder), returns)


def mentions(text, *patterns):
    """Whether the text has all these regular expressions, in any case."""
    return all(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


def plugin(folder, *flags, output="plugin.so"):
    return compiled(folder, "work.c", "-O1", "-shared", "-fPIC", *flags, output=output)


def with_tracepoints(folder, name, sdk=None):
    """Builds a program against `ichno.h` and libichno, by default those of the command under test."""
    if sdk is None:
        sdk = Path(folder, "sdk")
        ichno("sdk", "--prefix", sdk)
    flags = [f"-I{sdk}/include", f"-L{sdk}/lib", f"-Wl,-rpath,{sdk}/lib", "-lichno"]
    return compiled(folder, name, "-O2", *flags)
