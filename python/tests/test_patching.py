"""`ichno record --function`: the program must not notice."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from probing import UNPRIVILEGED, compiled, ichno, needs_root, probe
from traces import answer, command

COUNTING = """global n probe process.function(@1).call { n[ppfunc()]++ }
probe end { foreach (f in n) println("calls ", f, " ", n[f]) }"""


def record(trace, glob, *words, **options):
    arguments = ["record", "-o", trace, "--mode=block", "-v", "--function", glob, "--", *words]
    return ichno(*arguments, before=UNPRIVILEGED, **options)


def calls(trace):
    groups = answer("latency", "--calls", trace)["groups"]
    return {next(iter(group["key"].values())): group for group in groups}


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie", "-fno-pie"]])
def test_an_awkward_program_behaves(flags, tmp_path):
    plugin = compiled(tmp_path, "plugin.c", "-O2", "-shared", "-fPIC")
    words = [compiled(tmp_path, "awkward.c", "-O2", *flags), plugin]
    plain = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    run = record(tmp_path / "trace", "*", *words)
    assert run.stdout == plain
    for reason in ["too short: .*tiny", "not entered by a call: _start", "stacks: swapcontext"]:
        assert re.search(reason, run.stderr)
    ticks, spins = map(int, re.findall(r"ticks (\d+) spins (\d+)", run.stderr)[0])
    expected = {"quiet": 1, "branches": 5, "calls_first": 1, "hopping": 1, "recurse": 100_001}
    expected |= {"tick": ticks, "busy": spins, "yield": 9, "plugin_add": 4, "extended": 1}
    expected |= {"entered": 1, "spinner": 1, "whence": 1}
    script = COUNTING.replace(".call", ".return")
    lines = ichno("probe", "--trace", tmp_path / "trace", "-e", script, "*").stdout.splitlines()
    counts = {name: int(count) for _, name, count in map(str.split, lines)}
    assert {name: counts.get(name) for name in expected} == expected
    assert counts["malloc"] > 0


def test_exceptions_cross_every_function_of_every_library(tmp_path):
    program = compiled(tmp_path, "throwing.cpp", "-O2")
    assert record(tmp_path / "trace", "*", program).stdout == "caught 3 cleaned 16 at 54\n"
    move = calls(tmp_path / "trace")["robot::Arm::move"]
    assert (move["count"], move["by_exception"], move["without_end"]) == (14, 5, 0)


def test_a_short_program_on_a_busy_machine_has_its_cost_stated(tmp_path):
    subject = compiled(tmp_path, "subject.c", "-O2")
    script = 'probe process.function("steps").return { @entry(0) }'
    with ThreadPoolExecutor(4) as pool:
        runs = [
            pool.submit(probe, "patch", [subject, "steps", 999], "-e", script) for _ in range(40)
        ]
    assert all("timing a call cost the program" in run.result().stderr for run in runs)


def test_results_state_the_cost_and_flag_short_functions(tmp_path):
    subject = compiled(tmp_path, "subject.c", "-O2")
    record(
        tmp_path / "trace", "steps,descend", "sh", "-c", f"{subject} steps 999; {subject} threads"
    )
    found = calls(tmp_path / "trace")
    assert {name: (group["count"], "too_short" in group) for name, group in found.items()} == {
        "steps": (999, True),
        "descend": (80, False),
    }
    text = command("latency", "--calls", tmp_path / "trace").stdout
    assert re.search(r"cost the program \d+ ns.*\ntoo short to time.*: steps\n", text)
    script = 'probe process.function("steps").return { @entry(0) }'
    assert re.search(
        "too short to time.*: steps", probe("patch", [subject, "steps", 999], "-e", script).stderr
    )
    command("export", "--to", "perfetto", "-o", tmp_path / "out", tmp_path / "trace")
    assert b"descend" in (tmp_path / "out").read_bytes()


def test_a_static_program_is_left_alone_with_the_reason(tmp_path):
    run = record(tmp_path / "trace", "steps", compiled(tmp_path, "subject.c", "-static"), "steps")
    assert "linked statically" in run.stderr


SQL = """create table t as with recursive c(n) as (select 1 union all select n + 1 from c limit 500)
select n, printf('%x', n * n) s from c; create index i on t(s); select count(*), max(s), avg(n) from t where s like '%a%';"""
CODE = "import json, re; print(json.dumps(sorted(re.findall('[1-7]+', str(7 ** 300)), key=float)))"


def real(name, folder):
    """The command, its environment, and the private file whose functions are patched."""
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(folder), "PYTHONHOME": "/usr"}
    if name == "python":
        python = shutil.copy("/usr/bin/python3.11", folder)
        return [python, "-S", "-c", CODE], environment, python
    program, library, arguments = {
        "sqlite": ("sqlite3", "libsqlite3.so.0", [":memory:", SQL]),
        "apt": ("apt-config", "libapt-pkg.so.6.0", ["dump"]),
    }[name]
    library = shutil.copy(f"/usr/lib/x86_64-linux-gnu/{library}", folder)
    return [shutil.copy(shutil.which(program), folder), *arguments], environment, library


@pytest.mark.parametrize("name", ["python", "sqlite", "apt"])
def test_real_programs_work_with_every_function_patched(name, tmp_path):
    words, environment, file = real(name, tmp_path)
    plain = subprocess.run(words, env=environment, capture_output=True, text=True, check=True)
    run = record(tmp_path / "trace", f"*@{tmp_path}/*", *words, env=environment)
    assert run.stdout == plain.stdout != ""
    share = re.findall(rf"patched (\S+) of (\S+) functions in {file}", run.stderr)[0]
    patched, total = (int(number.replace(",", "")) for number in share)
    assert patched > 0.95 * total > 500
    assert len(calls(tmp_path / "trace")) > 50


@needs_root
def test_both_back_ends_count_the_same_calls(tmp_path):
    words, environment, library = real("sqlite", tmp_path)
    (tmp_path / "work.sql").write_text(SQL)
    script = COUNTING.replace("process", f'process.library("{library}")')
    runs = [
        probe(
            backend,
            [words[0], ":memory:", f".read {tmp_path}/work.sql"],
            "-e",
            script,
            "*",
            env=environment,
        )
        for backend in ["patch", "kernel"]
    ]
    patch, kernel = (
        dict(re.findall(r"^calls (\S+) (\d+)", run.stdout, re.MULTILINE)) for run in runs
    )
    assert len(patch) > 200
    excused = set(re.findall(r"\w+", runs[0].stderr + runs[1].stderr))
    assert len(patch.keys() - excused) > 100
    assert {name: count for name, count in patch.items() if name not in excused} == {
        name: count for name, count in kernel.items() if name not in excused
    }
