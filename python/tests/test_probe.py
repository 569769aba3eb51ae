"""Scripts on running programs, and on what they have saved."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import arm
import pytest
from needs import lack
from probing import (
    BACKENDS,
    PROGRAMS,
    SCRIPTS,
    UNPRIVILEGED,
    compiled,
    each_backend,
    ichno,
    needs_root,
    probe,
)
from traces import COMMAND, answer, public, threaded

EXAMPLES = Path("/usr/share/systemtap/examples")
TIMING = """global s
probe process.function(@1).return { s <<< gettimeofday_ns() - @entry(gettimeofday_ns()) }
probe end { println(@count(s), " ", @avg(s)) }"""


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    # Otherwise GCC gives a mark's global argument by a label that it leaves out of the file.
    flags = ["-fno-section-anchors"] if arm.IS_ON else []
    return compiled(tmp_path_factory.mktemp("optimized"), "subject.c", "-g", "-O2", *flags)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Unoptimized, at a fixed address, and with its debug information in another file."""
    program = compiled(tmp_path_factory.mktemp("plain"), "subject.c", "-g", "-no-pie")
    objcopy = f"{arm.TRIPLE}-objcopy" if arm.IS_ON else "objcopy"
    subprocess.run([objcopy, "--only-keep-debug", program, f"{program}.debug"], check=True)
    subprocess.run([objcopy, "-S", f"--add-gnu-debuglink={program}.debug", program], check=True)
    return program


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
@pytest.mark.arm
def test_a_script_gives_the_same_everywhere(script, backend, subject, plain, tmp_path):
    text = script.read_text()
    expected = "".join(re.findall(r"^#> (.*\n)", text, re.MULTILINE))
    scene, warnings = (
        re.findall("# scene: (.*)", text)[0].split(),
        re.findall("# warns: (.*)", text),
    )
    # A guest gets only the files in this folder.
    script = shutil.copy(script, tmp_path)
    trace = tmp_path / "trace"
    runs = [probe(backend, [subject, *scene], script, "-o", trace)]
    runs += [probe(backend, [plain, *scene], script), ichno("probe", "--trace", trace, script)]
    for run in runs:
        assert run.stdout == expected
        assert re.findall(r"warning: (.*?)(?:,|$)", run.stderr, re.MULTILINE) == warnings


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.arm
def test_recursion_on_four_threads_is_timed_exactly(backend, subject):
    truth, count, average = map(
        int, probe(backend, [subject, "threads"], "-e", TIMING, "descend").stdout.split()
    )
    assert count == 80
    assert truth <= average < truth * 1.5


def test_shared_start_times_draw_warnings(subject):
    script = """global t0, spent
    probe process.function(@1).call { t0KEY = gettimeofday_ns() }
    probe process.function(@1).return { spent <<< gettimeofday_ns() - t0KEY; t0KEY = 0 }"""
    shared = probe("patch", [subject, "steps"], "-e", script.replace("KEY", ""), "steps")
    assert "share the start time in `t0`" in shared.stderr and "@entry" in shared.stderr
    assert "spent @count=0x3" in shared.stdout
    keyed = script.replace("KEY", "[tid()]")
    assert "@entry" not in probe("patch", [subject, "steps"], "-e", keyed, "steps").stderr
    assert (
        "recursion has overwritten" in probe("patch", [subject, "deep"], "-e", keyed, "deep").stderr
    )


@pytest.mark.parametrize(
    ("script", "messages"),
    [
        ('probe process.function("vist") { }', ["no function", "`visit`"]),
        ('probe process.function("folded").return { }', ["inlined everywhere"]),
        ('probe process.statement("steps@subject.c:1") { }', ["it has code in", "at lines"]),
        ('probe process.function("visit") { print($nod) }', ["no such variable", "`node`"]),
        ('probe process.function("visit") { print($node->nam) }', ["struct node has no member"]),
        ('global p probe process.function("fill") { p = $buffer; log(user_string(p)) }', ["global `p`", "@entry"]),
        ('probe process.function("visit") { $step = 1 }', ["cannot change"]),
    ],
)  # fmt: skip
def test_what_cannot_be_captured_is_refused_before_the_start(script, messages, subject):
    run = probe("patch", [subject, "threads"], "-e", script, status=1)
    assert run.stdout == ""
    assert [message for message in [*messages, "-e:1:"] if message not in run.stderr] == []


def test_a_stripped_program_and_missing_privilege_are_named(tmp_path, subject):
    stripped, script = compiled(tmp_path, "subject.c", "-s"), 'probe process.function("steps") { }'
    assert "it is stripped" in probe("patch", [stripped], "-e", script, status=1).stderr
    run = ichno(
        "probe", "--backend=kernel", "-c", subject, "-e", script, before=UNPRIVILEGED, status=1
    )
    assert "lacks CAP_BPF and CAP_PERFMON" in run.stderr


def test_listing_shows_places_and_variables(subject):
    line = ichno("probe", "-L", f'process("{subject}").function("vis*").return').stdout
    assert re.fullmatch(
        r'process\(".*"\)\.function\("visit@.*subject.c:\d+"\)\.return \$return:int '
        r"\$node:struct node\* \$step:signed char \$label:char const\*\n",
        line,
    )


@needs_root
def test_the_default_is_the_kernel_where_patches_do_not_serve(subject, plain):
    lines = (PROGRAMS / "subject.c").read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if "first step" in line)
    script = f"""probe process.statement("steps@subject.c:{number + 1}") {{ println($doubled) }}
        probe process.function("folded") {{ println("inlined") }}"""
    for program in [subject, plain]:
        run = ichno("probe", "-c", f"{program} steps", "-e", script)
        assert (run.stdout, "kernel's probes" in run.stderr) == ("0\n2\ninlined\n4\n", True)
    assert "patching" in ichno("probe", "-c", f"{subject} steps", "-e", TIMING, "steps").stderr


@needs_root
def test_systemtaps_examples_run_unchanged(plain):
    def example(name, scene, *arguments):
        path = EXAMPLES / name
        if not path.exists():
            lack("programs", "systemtap-doc is not installed")
        return probe("kernel", [plain, *scene.split()], path, *arguments).stdout

    process = f'process("{plain}")'
    times = example("profiling/linetimes.stp", "steps 4", process, "steps")
    assert "steps call count: 4" in times
    assert sorted(map(int, re.findall(r"^\t.* (\d+)$", times, re.MULTILINE))) == [4] * 6
    graph = example("general/para-callgraph.stp", "deep 1", process + '.function("deep")')
    assert re.findall(r"^ +\d+ subject\(\d+\):(.*)", graph, re.MULTILINE) == [
        *["->deep depth=0x1", " ->deep depth=0x0", " <-deep return=0x1", "<-deep return=0x2"]
    ]
    statistics = example("general/func_time_stats.stp", "steps 9", process + '.function("steps")')
    assert re.search(r"count:9 variance:\d+\nvalue \|-{50} count", statistics)


@each_backend
def test_usdt_in_python(backend, tmp_path):
    python = shutil.copy("/usr/bin/python3.11", tmp_path)
    script = """global n, collected probe process.mark("audit") { n += user_string($arg1) == "mine" }
        probe process.mark("gc-start") { if (n) collected += $arg1 == 1 }
        probe end { println(n, " ", collected) }"""
    code = "import gc, sys\nfor _ in range(77): sys.audit('mine')\ngc.collect(1)"
    (tmp_path / "code.py").write_text(code)
    run = probe(
        backend,
        [python, "-IS", tmp_path / "code.py"],
        "-e",
        script,
        env={"PYTHONHOME": "/usr", "PATH": "/usr/bin"},
    )
    assert run.stdout == "77 1\n"


@each_backend
@pytest.mark.arm
def test_exceptions_and_panics_cross_probes(backend, tmp_path):
    script = """global n probe process.function(@1).return { n[ppfunc()] += @entry(1) }
        probe end { foreach (f in n) println(f, " ", n[f]) }"""
    throwing = compiled(tmp_path, "throwing.cpp", "-O2")
    for name in ["Arm::move", "forward"]:
        run = probe(backend, [throwing], "-e", script, name)
        assert run.stdout == f"caught 3 cleaned 16 at 54\nrobot::{name} 9\n"
        assert "5 calls gave no sample" in run.stderr
    run = probe(
        backend, [compiled(tmp_path, "panicking.rs", "-O")], "-e", script, "panicking::parse"
    )
    assert run.stdout == "sum 54\npanicking::parse 6\n"


@each_backend
def test_every_hit_is_kept_or_counted(backend, subject):
    script = """global n probe process.function("steps").call { if (n++ == 0) for (i = 0; i < STALL; i++) ; }
        probe end { println(n) }""".replace("STALL", "9000000")
    run = probe(backend, [subject, "steps", 1_000_000], "-e", script)
    assert (run.stdout, "dropped" in run.stderr) == ("1000000\n", False)
    run = probe(backend, [subject, "steps", 300_000], "--buffer-size=64K", "-e", script)
    dropped = int(re.findall(r"([\d,]+) hits dropped", run.stderr)[0].replace(",", ""))
    assert int(run.stdout) + dropped == 300_000


@needs_root
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("by_pid", [True, False])
def test_a_running_program_outlives_its_probes(ending, by_pid, subject, tmp_path):
    private, pipes = shutil.copy(subject, tmp_path), {"stdout": subprocess.PIPE, "text": True}
    script = f"""probe begin {{ log("ready") }} probe end {{ log("end") }}
        probe process("{private}").function("steps").return {{ println($return) }}"""

    def ask(number):
        print(number, file=server.stdin, flush=True)
        return server.stdout.readline()

    with subprocess.Popen([private, "serve"], stdin=subprocess.PIPE, **pipes) as server:
        assert ask(1) == "2\n"
        scope = ["-x", str(server.pid)] if by_pid else []
        with subprocess.Popen([COMMAND, "probe", *scope, "-e", script], **pipes) as prober:
            try:
                assert prober.stdout.readline() == "ready\n"
                assert (ask(21), prober.stdout.readline()) == ("42\n", "42\n")
            finally:
                prober.send_signal(ending)
            assert prober.stdout.read() == ("end\n" if ending == signal.SIGINT else "")
        assert ask(4) == "8\n"


@each_backend
@pytest.mark.arm
def test_addresses_get_names_after_the_program_has_ended(backend, subject):
    script = """global at probe process.function("steps").return { at = uaddr() }
        probe process.function("steps").return { for (i = 0; i < 500000; i++) ; println(usymname(at)) }"""
    assert probe(backend, [subject, "steps", 1], "-e", script).stdout == "main\n"


def test_events_timers_and_spans_of_a_trace(tmp_path):
    classes = {"job_begin": "size", "job_end": "", "note": "comm"}
    ms = 1_000_000
    events = [(1, 0, "job_begin", 5), (2, ms, "job_begin", 7), (1, 2 * ms, "job_begin", 6)]
    events += [(1, 3 * ms, "job_end"), (2, 5 * ms, "job_end"), (1, 9 * ms, "note", "done")]
    script = """probe process.function("job").return { println(tid(), " ", $size, " ", gettimeofday_ms() - @entry(gettimeofday_ms())) }
        probe timer.ms(4) { println("at ", gettimeofday_ms()) } probe event("no*") { println(pp(), $comm) }"""
    run = ichno(
        "probe", "--trace", threaded(tmp_path, classes, events), "-e", script, before=UNPRIVILEGED
    )
    assert run.stdout == '1 6 1\nat 4\n2 7 4\nat 8\nevent("note")done\n'
    assert "1 call gave no sample" in run.stderr


def test_a_script_counts_a_public_trace_as_info_does():
    trace = public("tc-ros2")
    script = 'global n probe event("*") { n[ppfunc()]++ } probe end { foreach (e in n) println(e, " ", n[e]) }'
    lines = ichno("probe", "--trace", trace, "-e", script).stdout.splitlines()
    assert {name: int(count) for name, count in map(str.split, lines)} == answer("info", trace)[
        "by_name"
    ]


def test_tracepoints_of_a_running_program(tmp_path):
    source, workload = PROGRAMS.parents[2] / "bench/workload", tmp_path / "workload"
    subprocess.run(
        ["cc", f"-I{source}", source / "workload.c", "-o", workload, "-llttng-ust"], check=True
    )
    script = """global n probe event("bench:request") { n[$path . sprint($status)]++ }
        probe event("bench:sample") { n[$state . ""] += round($value * 10) }
        probe event("bench:batch") { for (i = 0; i < $_items_length; i++) n["items"] += $items[i] }"""
    live = ichno(
        "probe", "-c", f"{workload} mix 2 500", "-o", tmp_path / "saved", "-e", script
    ).stdout
    saved = ichno("probe", "--trace", tmp_path / "saved", "-e", script).stdout
    ichno("record", "-o", tmp_path / "recorded", "--", workload, "mix", 2, 500)
    recorded = ichno("probe", "--trace", tmp_path / "recorded", "-e", script).stdout
    assert 'n["RUNNING"]' in saved and 'n["items"]' in saved
    assert live.endswith(saved) and sorted(saved.splitlines()) == sorted(recorded.splitlines())
