"""Debug information in each place and form that toolchains give it."""

import lzma
import os
import re
import shutil
import subprocess

import pytest
from needs import need_program
from probing import PROGRAMS, compiled, ichno, probe
from traces import build

SCRIPT = """probe process.function("area").return {
    printf("%d %d %d %d ", $shape->corner->y, $shape->colour, $shape->edge->length, $scale)
    printf("%d %d %d", @cast($shape, "geometry::Point")->x, $calls, $return)
}"""
VALUES = "-4 2 40 5 3 71 600"
TYPE_UNITS = "-fdebug-types-section"


def run(folder, program, *arguments):
    words = [need_program(program), *arguments]
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout


def shapes(folder, *flags, compiler="g++"):
    folder.mkdir(exist_ok=True)
    words = [compiler, "-g", "-O1", *flags, "-c", PROGRAMS / "shapes.cpp"]
    run(folder, *words, "-DMAIN", "-o", "main.o")
    run(folder, *words, "-o", "area.o")
    run(folder, "g++", "-Wl,--build-id", "main.o", "area.o", "-o", "shapes")
    return folder / "shapes"


def assert_described(program, **options):
    assert probe("patch", [program], "-e", SCRIPT, **options).stdout == VALUES
    point = f'process("{program}").statement("area@shapes.cpp:*")'
    lines = ichno("probe", "-L", point, **options).stdout
    last = (PROGRAMS / "shapes.cpp").read_text().splitlines().index("    calls++;") + 2
    assert f'"area@{PROGRAMS}/shapes.cpp:{last}"' in lines


def refusal(program, **options):
    return probe("patch", [program], "-e", SCRIPT, status=1, **options).stderr


def move_debug_info(program, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run(program.parent, "objcopy", "--only-keep-debug", program, debug_file)
    run(program.parent, "strip", program)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize(
    "flags", [[TYPE_UNITS], ["-gsplit-dwarf"], ["-gsplit-dwarf", TYPE_UNITS]], ids="".join
)
def test_type_units_and_split_units_are_read(tmp_path, compiler, version, flags):
    assert_described(shapes(tmp_path, version, *flags, compiler=compiler))


@pytest.mark.parametrize(
    ("compiler", "version", "packer"),
    [("g++", "-gdwarf-4", "dwp"), ("clang++", "-gdwarf-5", "llvm-dwp")],
)
@pytest.mark.parametrize("flags", [[], [TYPE_UNITS]], ids=["plain", "type-units"])
def test_a_package_replaces_the_split_files(tmp_path, compiler, version, packer, flags):
    program = shapes(tmp_path, version, "-gsplit-dwarf", *flags, compiler=compiler)
    run(tmp_path, packer, "main.dwo", "area.dwo", "-o", "shapes.dwp")
    (tmp_path / "main.dwo").unlink()
    (tmp_path / "area.dwo").unlink()
    assert_described(program)


def test_split_files_may_move_with_the_program(tmp_path):
    shapes(tmp_path / "built", "-gsplit-dwarf")
    assert_described((tmp_path / "built").rename(tmp_path / "moved") / "shapes")


def test_a_missing_or_stale_split_file_is_named(tmp_path):
    program = shapes(tmp_path, "-gsplit-dwarf")
    split = tmp_path / "area.dwo"
    split.unlink()
    assert f"{split}, which is missing" in refusal(program)
    shutil.copy(tmp_path / "main.dwo", split)
    assert f"{split}, which is damaged or from another build" in refusal(program)


def test_a_relative_dwz_link_counts_from_the_debug_file(tmp_path):
    program = shapes(tmp_path)
    debug = tmp_path / ".debug"
    move_debug_info(program, debug / "shapes.debug")
    shutil.copy(debug / "shapes.debug", debug / "other.debug")
    run(debug, "dwz", "--relative", "-m", "shared.debug", "shapes.debug", "other.debug")
    run(tmp_path, "objcopy", "--add-gnu-debuglink=.debug/shapes.debug", program)
    assert_described(program)
    (debug / "shared.debug").unlink()
    assert "no such variable" in refusal(program)


@pytest.mark.parametrize(
    ("variable", "cache"),
    [
        ("DEBUGINFOD_CACHE_PATH", "."),
        ("XDG_CACHE_HOME", "debuginfod_client"),
        ("HOME", ".cache/debuginfod_client"),
    ],
)
def test_debuginfods_cache_is_searched(tmp_path, variable, cache):
    program = shapes(tmp_path)
    build_id = re.search(r"Build ID: (\w+)", run(tmp_path, "readelf", "-n", program))[1]
    cached = tmp_path / "home" / cache / build_id / "debuginfo"
    move_debug_info(program, cached)
    environment = {"PATH": os.environ["PATH"], variable: str(tmp_path / "home")}
    assert_described(program, env=environment)
    shutil.copy(shapes(tmp_path / "other", "-O0"), cached)
    assert "it is stripped" in refusal(program, env=environment)


def test_compressed_symbols_name_a_stripped_programs_functions(tmp_path):
    program = shapes(tmp_path)
    symbols = tmp_path / "symbols"
    move_debug_info(program, symbols)
    run(tmp_path, "strip", "--strip-debug", symbols)
    packed = lzma.compress(symbols.read_bytes())
    script = 'probe process.function("area") { print(long_arg(2)) }'

    def with_section(content):
        (tmp_path / "section").write_bytes(content)
        run(tmp_path, "objcopy", "--add-section", ".gnu_debugdata=section", program, "mini")
        return [tmp_path / "mini"]

    assert probe("patch", with_section(packed), "-e", script).stdout == "5"
    cut = with_section(packed[: len(packed) // 2])
    assert "it is stripped" in probe("patch", cut, "-e", script, status=1).stderr


def twins(folder, linkage, *flags):
    flags = ["-O2", f"-DLINKAGE={linkage}", *flags]
    first = compiled(folder, "twin.c", *flags, "-DTWIN=1", "-c", output="first.o")
    second = compiled(folder, "twin.c", *flags, "-DTWIN=2", "-c", output="second.o")
    program = compiled(folder, "twin.c", *flags, "-DTWIN=3", first, second)
    assert run(folder, "readelf", "-n", program).count("counter(%rip)") == 3
    return program


MARKS = 'probe process.mark("count") { println($arg1) }'


@pytest.mark.parametrize(
    ("linkage", "flags"),
    [
        ("extern", ["-g"]),
        ("extern", ["-g", "-gsplit-dwarf"]),
        ("static", []),
        ("static", ["-fvisibility=hidden", "-fuse-ld=gold"]),
    ],
    ids=["unit", "split-unit", "file-symbol", "hidden"],
)
def test_a_mark_reads_the_static_variable_of_its_own_file(tmp_path, linkage, flags):
    program = twins(tmp_path, linkage, *flags)
    assert probe("patch", [program], "-e", MARKS).stdout.split() == ["111", "222", "333"]


def test_a_marks_variable_is_refused_if_nothing_tells_its_file(tmp_path):
    run = probe("patch", [twins(tmp_path, "extern")], "-e", MARKS, status=1)
    assert "`counter`, which is ambiguous: 3 variables have that name" in run.stderr


def test_a_half_precision_float_is_not_read_as_a_double(tmp_path):
    source = "_Float16 half = 1.5; int work(void) { return 0; } int main(void) { return work(); }"
    program = build(tmp_path, source, "-g")
    script = 'probe process.function("work") { println(@var("half")) }'
    run = probe("patch", [program], "-e", script, status=1)
    assert run.stdout == ""
    assert "its type has no value" in run.stderr
