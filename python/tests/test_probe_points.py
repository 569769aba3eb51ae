"""Probe points in a program beyond its functions, what is read there, and scripts over kernel traces."""

import collections
import shutil

import pytest
from probing import compiled, each_backend, ichno, needs_root, probe
from traces import START, printed, public, story

SUM = """probe process.function("walk") {
  for (node = $list; node; node = @cast(node, "Node")->next) total += @cast(node, "Node")->value
  println(total) }"""


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("points"), "points.cpp", "-g", "-O0")


def said(program, script, *more, backend="kernel", **options):
    return probe(backend, [program], "-e", script, *more, **options)


@needs_root
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('probe process.plt("getppid") { print($$name, " ") }', "getppid " * 3),
        ('probe process.function("walk").callee("helper") { print($number) }', "0"),
        ('probe process.function("walk").label("done") { print($total) }', "56"),
        ('probe process.function("walk") { print(usymname(ustack(1))) }', "main"),
        ('probe process.function("walk") { print(substr(caller(), 0, 7)) }', "main 0x"),
        ('probe process.function("walk") { print(usymline(ustack(1))) }', "36"),
        ('probe process.function("walk") { print(ppid() == stp_pid(), uid()) }', "10"),
        (SUM, "55\n"),
    ],
)
def test_what_only_the_kernel_serves(points, script, expected):
    assert said(points, script).stdout == expected


@each_backend
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('probe process.function("scale") { print($number) }', "12"),
        ('probe process.function("scale(int)") { print($number) }', "1"),
        ('probe process.function("scale(const char *, int)") { print($number) }', "2"),
        ('probe process.function("{scale,helper}") { print($number) }', "1250"),
        ('probe process.mark("w*") { print($$provider, ":", $$name) }', "points:walked"),
        ('probe process.function("walk") { print($list->corner$) }', "{.x=3, .y=-4}"),
    ],
)
def test_choices_and_whole_values(points, backend, script, expected):
    assert said(points, script, backend=backend).stdout == expected


def test_a_path_may_have_braces_and_globs(points, tmp_path):
    for name in ["one", "two", "three"]:
        shutil.copy(points, tmp_path / name)
    for path, count in [("{one,two}", 2), ("t*", 2), ("*", 3)]:
        lines = ichno("probe", "-L", f'process("{tmp_path}/{path}").function("walk")').stdout
        assert len(lines.splitlines()) == count


@needs_root
def test_a_loop_that_is_longer_than_its_limit_says_so(points):
    run = said(points, SUM, "-D", "MAXTURNS=5", status=1)
    assert (run.stdout, "MAXTURNS" in run.stderr) == ("", True)
    assert said(points, SUM, "-D", "MAXTURNS=10").stdout == "55\n"


def counted(trace, script):
    ending = 'probe end { foreach (key in seen) printf("%s\\t%d\\n", key, seen[key]) }'
    run = ichno("probe", "--trace", trace, "-e", f"global seen {script} {ending}")
    return {
        key: int(count) for key, count in (line.split("\t") for line in run.stdout.splitlines())
    }


def test_switches_fire_on_a_trace_of_lttng():
    trace = public("tc-kernel-scp-src")
    named = collections.defaultdict(list)
    for event in printed(trace):
        named[event["name"]].append(event["fields"])

    def tally(name, key):
        assert len(named[name]) > 5
        return collections.Counter(str(key(fields)) for fields in named[name])

    script = "probe scheduler.ctxswitch { seen[next_task_name]++ }"
    assert counted(trace, script) == tally("sched_switch", lambda fields: fields["next_comm"])
    script = "probe scheduler.cpu_on { seen[sprint(tid())]++ }"
    assert counted(trace, script) == tally("sched_switch", lambda fields: fields["next_tid"])


@needs_root
def test_system_calls_fire_on_a_recorded_trace(tmp_path):
    chores = compiled(tmp_path, "chores.c")
    script = """probe syscall.open { seen[argstr]++ }
    probe syscall.open.return { seen[retstr]++ }
    probe syscall.*, syscall_any.return { if (name == "getppid") seen[pn()]++ }
    probe syscall.ioctl { seen[sprint(fd, " ", request)]++ }"""
    ichno("record", "--syscalls", "-o", tmp_path / "trace", "--", chores, "calls")
    assert counted(tmp_path / "trace", script) == {
        '"/proc/version", O_RDONLY': 20,
        '"/no/such.tar.gz", O_RDONLY': 7,
        "3": 20,
        "-2 (ENOENT)": 7,
        "syscall.getppid": 1000,
        "syscall_any.return": 1000,
        "3 21531": 5,
    }
    every = "probe syscall.* { seen[name] += strlen(argstr) } probe syscall.*.return { seen[name] += 0 }"
    assert counted(tmp_path / "trace", every)["setpriority"] == len("0, 0, -1")


def test_patches_say_that_they_cannot_follow_pointers_in_a_loop(points):
    run = said(points, SUM, backend="patch", status=1)
    assert run.stdout == ""
    assert "leave out --backend patch" in run.stderr
    assert "->next" in run.stderr


@needs_root
def test_the_kernel_captures_more_values_than_a_patch_can(points):
    reads = " + ".join(f'@var("nodes")[{index}]->value' for index in range(40))
    script = f'probe process.function("main").return {{ print({reads}) }}'
    assert said(points, script).stdout == "820"


@needs_root
def test_a_saved_label_is_told_from_other_statements(points, tmp_path):
    label = 'probe process.function("walk").label("done") { println($$name, " ", $total) }'
    statement = 'probe process.statement("walk@points.cpp:19") { hits++ } global hits probe end { println(hits) }'
    live = said(points, f"{label} {statement}", "-o", tmp_path / "trace").stdout
    assert live == "done 56\n10\n"
    assert (
        ichno("probe", "--trace", tmp_path / "trace", "-e", f"{label} {statement}").stdout == live
    )
    other = label.replace("done", "other")
    assert (
        "nothing that is recorded"
        in ichno("probe", "--trace", tmp_path / "trace", "-e", other, status=1).stderr
    )


@needs_root
def test_a_callee_is_not_taken_for_its_caller_in_a_saved_trace(points, tmp_path):
    said(points, 'probe process.function("{walk,helper}") { }', "-o", tmp_path / "trace")
    script = 'probe process.function("walk").callee("helper") { println(ppfunc()) }'
    assert "caller" in ichno("probe", "--trace", tmp_path / "trace", "-e", script, status=1).stderr


@needs_root
def test_a_linkage_entry_keeps_its_programs_path(points, tmp_path):
    program = shutil.copy(points, tmp_path / "a.caller")
    script = 'probe process.plt("getppid") { println(pp()); exit() }'
    assert said(program, script).stdout == f'process("{program}").plt("getppid")\n'


@each_backend
def test_a_suppressed_error_at_an_entry_spoils_only_its_own_probe(points, backend):
    script = """probe process.function("helper").return { print(@entry(10 / $number), " ") }
        probe process.function("helper").return { print(@entry($number), " ") }"""
    run = said(points, script, "--suppress-handler-errors", backend=backend)
    assert run.stdout == "2 5 0 "


@pytest.mark.parametrize(("machine", "flags"), [("x86_64", "O_DIRECT"), ("aarch64", "O_DIRECTORY")])
def test_flags_are_named_as_on_the_traces_processor(machine, flags, tmp_path):
    calls = {"syscall_entry_openat": "dfd filename_comm flags mode"}
    trace = story(
        tmp_path,
        calls,
        [(0, START, "syscall_entry_openat", -100, "a", 1 << 14, 0)],
        tracer="lttng-modules",
    )
    metadata = (trace / "metadata").read_text().replace("filename_comm", "filename")
    (trace / "metadata").write_text(
        metadata.replace("env {", f'env {{ domain = "kernel"; machine = "{machine}";')
    )
    assert counted(trace, "probe syscall.openat { seen[argstr]++ }") == {
        f'AT_FDCWD, "a", O_RDONLY|{flags}': 1
    }


def test_flags_that_share_their_bits_with_those_of_other_calls(tmp_path):
    calls = {
        "syscall_entry_faccessat2": "dfd filename_comm mode flags",
        "syscall_entry_unshare": "unshare_flags",
    }
    events = [
        (0, START, "syscall_entry_faccessat2", -100, "a", 0, 0x200),
        (0, START + 1, "syscall_entry_unshare", 0x20080),
    ]
    trace = story(tmp_path, calls, events, tracer="lttng-modules")
    metadata = (trace / "metadata").read_text().replace("filename_comm", "filename")
    (trace / "metadata").write_text(metadata.replace("env {", 'env { domain = "kernel";'))
    assert counted(trace, "probe syscall.faccessat2, syscall.unshare { seen[argstr]++ }") == {
        'AT_FDCWD, "a", F_OK, AT_EACCESS': 1,
        "CLONE_NEWNS|CLONE_NEWTIME": 1,
    }
