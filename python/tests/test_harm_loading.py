"""However a program's code is built and loaded, it runs as without ichno."""

import re
import shutil

import pytest
from needs import need_program
from probing import KERNEL, PROGRAMS, compiled, execute, shell
from traces import answer, build
from watching import (
    each_patching_way,
    each_way,
    mentions,
    plugin,
    recorded_returns,
    under,
    unharmed,
    watch_command,
    watch_functions,
    watching_arguments,
)

LOADER = "/lib64/ld-linux-x86-64.so.2"
SANITIZERS = ["clang-thread", "gcc-thread", "clang-address", "gcc-address", "clang-memory"]
RECORD = ["record", "-o", "trace"]


@pytest.fixture(scope="module", params=SANITIZERS)
def sanitized_build(request, tmp_path_factory):
    compiler, kind = request.param.split("-")
    folder = tmp_path_factory.mktemp(request.param)
    return compiled(folder, "work.c", "-O1", f"-fsanitize={kind}", compiler=compiler)


@pytest.fixture
def sanitized(sanitized_build, tmp_path):
    return shutil.copy(sanitized_build, tmp_path)


@pytest.fixture
def work(tmp_path):
    return compiled(tmp_path, "work.c", "-O1", "-g")


@each_way
def test_a_sanitized_descendant(way, sanitized, tmp_path):
    assert watch_functions(way, tmp_path, "./work", sanitized).returns == {"work": 100}


def test_a_sanitized_command(sanitized, tmp_path):
    assert watch_command("record", tmp_path, ["./work"], sanitized).returns == {"work": 100}


@pytest.mark.parametrize("options", [[], ["--function=work"]], ids=["tracepoints", "functions"])
@pytest.mark.parametrize("setting", ["ASAN_OPTIONS=detect_leaks=0", "env -u ASAN_OPTIONS"])
def test_a_script_chooses_the_address_sanitizers_options(setting, options, tmp_path):
    compiled(tmp_path, "work.c", "-O1", "-fsanitize=address")
    unharmed([*RECORD, *options], tmp_path, f"{setting} ./work")
    assert answer("info", tmp_path / "trace")["events"] == (200 if options else 0)


@each_way
def test_a_program_that_is_started_through_its_loader(way, work, tmp_path):
    assert watch_functions(way, tmp_path, f"{LOADER} ./work", work).returns == {"work": 100}


def test_the_loader_as_the_command(work, tmp_path):
    assert watch_command("record", tmp_path, [LOADER, "./work"], work).returns == {"work": 100}


@each_way
@pytest.mark.parametrize("how", ["dlopen", "dlmopen"])
def test_a_plugin(way, how, tmp_path):
    compiled(tmp_path, "loading.c", "-O1")
    watch = watch_functions(way, tmp_path, f"./loading {how} 2 50", plugin(tmp_path))
    assert watch.returns == {"work": 100}


@each_patching_way
def test_a_plugin_that_is_loaded_again_and_again(way, tmp_path):
    compiled(tmp_path, "loading.c", "-O1")
    watch = watch_functions(way, tmp_path, "./loading dlopen 2500 1", plugin(tmp_path))
    assert watch.returns == {"work": 2500}


# `cp` keeps the inode, and with -p a build of the same size would differ only in its content.
REPLACEMENTS = {"in-place": "cp -p {0} {1}", "renamed": "cp -p {0} next && mv next {1}"}


def same_size_and_time(*files):
    size = max(file.stat().st_size for file in files)
    for file in files:
        file.write_bytes(file.read_bytes().ljust(size, b"\0"))
    execute(["touch", "--reference", *files], timeout=10)


@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_rebuilt_program(replacement, build_id, tmp_path):
    flags = ["-O1", f"-Wl,--build-id={build_id}"]
    first = compiled(tmp_path, "work.c", *flags, output="first")
    second = compiled(tmp_path, "work.c", *flags, "-DEDITED", output="second")
    same_size_and_time(first, second)
    replace = REPLACEMENTS[replacement].format
    line = f"{replace('first', 'app')}; ./app; {replace('second', 'app')}; ./app"
    assert watch_functions("record", tmp_path, line, "app").returns == {"work": 200}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_rebuilt_plugin(replacement, tmp_path):
    compiled(tmp_path, "loading.c", "-O1")
    first = plugin(tmp_path, output="first")
    second = plugin(tmp_path, "-DEDITED", output="second")
    same_size_and_time(first, second)
    replace = REPLACEMENTS[replacement].format("second", "plugin.so")
    line = f"cp -p first plugin.so; ./loading dlopen 2 50 '{replace}'"
    assert watch_functions("record", tmp_path, line, "plugin.so").returns == {"work": 100}


@pytest.mark.parametrize("way", ["patch", KERNEL])
def test_a_probed_program_is_rebuilt(way, tmp_path):
    """A script's variables were found in the first build, so it may leave the second alone."""
    compiled(tmp_path, "work.c", "-O1", output="first")
    compiled(tmp_path, "work.c", "-O1", "-DEDITED", output="second")
    app = shutil.copy(tmp_path / "first", tmp_path / "app")
    line = "./app; cp second app; ./app; cp first app"
    watch = watch_functions(way, tmp_path, line, app)
    is_told = mentions(watch.summary, "changed|rebuilt|replaced|modified")
    assert watch.returns == {"work": 200} or (watch.returns == {"work": 100} and is_told)


@pytest.mark.root
@each_way
@pytest.mark.parametrize("namespace", ["--net", "--pid --fork", "--ipc --uts", "--map-root-user"])
def test_a_descendant_in_a_namespace(way, namespace, work, tmp_path):
    watch = watch_functions(way, tmp_path, f"./work; unshare {namespace} ./work", work, before=[])
    assert watch.returns == {"work": 200}


CONTAINERS = {
    "own-proc": "unshare --pid --net --fork --mount-proc ./box/app",
    "no-proc": "unshare --mount sh -c 'mount -t tmpfs none /proc && ./box/app'",
    "other-file": """unshare --mount sh -c '
        mount -t tmpfs none box && cp second box/app && ./box/app'""",
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_descendant_with_its_own_mounts(guest, container, tmp_path):
    (tmp_path / "box").mkdir()
    compiled(tmp_path, "work.c", "-O1", output="box/app")
    compiled(tmp_path, "work.c", "-O1", "-DEDITED", output="second")
    line = f"./box/app; {CONTAINERS[container]}"
    expected = shell(line, tmp_path)
    assert (expected.returncode, expected.stderr) == (0, "")
    watch = under(watching_arguments("record", "box/app"), tmp_path, line, before=[])
    assert vars(watch.outcome) == {"status": 0, "stdout": expected.stdout, "stderr": ""}
    assert recorded_returns(tmp_path / "trace") == {"work": 200}, watch.summary


@pytest.mark.parametrize("breakpoint", ["*work", "work"])
def test_a_debugger_keeps_its_breakpoints(breakpoint, work, tmp_path):
    steps = (
        f"-ex 'break {breakpoint}' -ex 'break main' -ex run -ex continue -ex delete -ex continue"
    )
    line = f"{need_program('gdb')} -q -nx -batch {steps} ./work"
    watch = under([*RECORD, "--details", "--function", f"work@{work}"], tmp_path, line)
    output = watch.outcome.stdout
    assert len(re.findall(r"^Breakpoint 1, ", output, re.MULTILINE)) == 1, output
    assert mentions(output, "sum 222750\n", "exited normally"), output
    assert "ichno" not in watch.outcome.stderr
    assert mentions(watch.summary, "debugger"), watch.summary


OUT_OF_REACH = {
    "musl": ({"compiler": "musl-gcc"}, [], "./stranger", "musl"),
    "static": ({}, ["-static"], "./stranger", "static"),
    "static-pie": ({}, ["-static-pie"], "./stranger", "static"),
    "no-environment": ({}, [], "env -i ./stranger", "environment"),
}


@pytest.mark.parametrize("kind", OUT_OF_REACH)
def test_a_descendant_that_is_out_of_reach_is_named(kind, work, tmp_path):
    options, flags, line, cause = OUT_OF_REACH[kind]
    compiled(tmp_path, "work.c", "-O1", *flags, output="stranger", **options)
    watch = watch_functions("record", tmp_path, f"./work; {line}", work)
    assert watch.returns == {"work": 100}
    assert mentions(watch.summary, "stranger", cause), watch.summary


SPAWN = """python3 -c 'import os; os.waitpid(os.posix_spawn("./stranger", ["x"], {}), 0)'"""


@pytest.mark.parametrize("line", ["env -i ./stranger", "unset ICHNO_SESSION; ./stranger", SPAWN])
def test_a_lost_environment_is_named_where_only_tracepoints_are_recorded(line, tmp_path):
    compiled(tmp_path, "work.c", "-O1", output="stranger")
    summary = unharmed(RECORD, tmp_path, line).summary
    assert mentions(summary, "stranger is not recorded", "environment"), summary


def test_a_musl_descendant_runs_where_only_tracepoints_are_recorded(tmp_path):
    compiled(tmp_path, "work.c", "-O1", compiler="musl-gcc")
    assert unharmed(RECORD, tmp_path, "./work").outcome.stdout == "sum 222750\n"


def test_a_musl_command_is_named(tmp_path):
    work = compiled(tmp_path, "work.c", "-O1", compiler="musl-gcc")
    assert mentions(watch_command("record", tmp_path, ["./work"], work).summary, "musl")


def test_node_collects_garbage_inside_a_recorded_function(tmp_path):
    shutil.copy(need_program("node"), tmp_path)
    line = f"for run in 1 2 3; do ./node {PROGRAMS / 'collecting.js'} || exit; done"
    name = "v8::internal::Builtin_JsonStringify*"
    watch = unharmed([*RECORD, "--mode=block", "--details", "--function", name], tmp_path, line)
    returns = answer("info", tmp_path / "trace")["by_name"].get("ichno:return", 0)
    assert returns >= 600_000, watch.summary


@each_patching_way
def test_a_library_whose_path_begins_like_the_kernels_own(way, tmp_path):
    (tmp_path / "linux-x64").mkdir()
    library = plugin(tmp_path / "linux-x64", output="libwork.so")
    source = "long work(long); int main(void) { return work(0); }"
    build(tmp_path, source, f"-L{library.parent}", "-lwork")
    watch = watch_functions(way, tmp_path, "LD_LIBRARY_PATH=linux-x64 ./program", library)
    assert watch.returns == {"work": 1}
