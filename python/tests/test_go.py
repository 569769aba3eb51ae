"""Go's arguments and results. The expected values are those that the programs pass."""

import os
import subprocess

import arm
import pytest
from needs import need_program
from probing import PROGRAMS, ichno, needs_root, probe

pytestmark = needs_root
STRIPPED = "-ldflags=-s -w"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def built(package, *flags):
        program = tmp_path_factory.mktemp("go") / package
        words = [need_program("go"), "build", "-buildvcs=false", "-o", program, *flags]
        settings = {"CGO_ENABLED": str(int(package == "cgo")), "GOFLAGS": ""}
        settings |= {"GOARCH": "arm64", "CC": f"{arm.TRIPLE}-gcc"} if arm.IS_ON else {}
        subprocess.run(words, cwd=PROGRAMS / "go" / package, env=os.environ | settings, check=True)
        return program

    return built


@pytest.fixture(
    scope="module",
    params=[[], ["-gcflags=-N -l"], ["-buildmode=pie"]],
    ids=["optimized", "unoptimized", "pie"],
)
def calls(build, request):
    return build("calls", *request.param)


def handler(function, values, point="call"):
    words = ', " ", '.join(values.split())
    return f'probe process.function("{function}").{point} {{ println({words}) }}\n'


def printed(program, *handlers):
    return probe("kernel", [program], "-e", "".join(handlers)).stdout.splitlines()


@pytest.mark.arm
def test_numbered_arguments_follow_gos_registers_and_then_the_stack(calls):
    numbered = " ".join(f"long_arg({number})" for number in range(1, 11))
    assert printed(
        calls,
        handler("main.add", "returnval() @entry(int_arg(2))", "return"),
        handler("main.many", numbered),
        handler("main.deep", "long_arg(1) $n"),
        handler("main.subtract.abi0", "long_arg(1) long_arg(2)"),
    ) == ["1234 234", "1 2 3 4 5 6 7 8 9 10", "77 77", "50 8"]


def test_parameters_are_found_from_their_types(calls):
    assert printed(
        calls,
        handler("main.add", "$$parms"),
        handler("main.many", "$a $i $j $k $l"),
        handler("main.mixed", "user_string_n($name->str,$name->len) $last"),
        handler("main.mixed", "$point->tag $point->x $point->y $pair[1]"),
        handler("main.kinds", "$items->len $callback $last"),
        handler("main.generic*", "$value->len $n"),
        handler("main.*.push", "$list->count $n"),
    ) == ["a=0x3e8 b=0xea", "1 9 10 -11 12", "seven -6", "1 -2 3 50", "3 0 99", "4 30", "4 60"]


@pytest.mark.arm
def test_results_are_found_by_name_and_by_position(calls):
    assert printed(
        calls,
        handler("main.add", "$return $a $$return", "return"),
        handler("main.mixed", "$count $ok $return $$return", "return"),
        handler("main.split", "$return2 $return3->len", "return"),
        handler("main.deferring", "$return $return2", "return"),
        handler("main.blank", "$return", "return"),
    ) == ["1234 1000 return=0x4d2", "52 1 52 count=0x34 ok=0x1", "9 4", "21 22", "3"]


def test_a_result_on_the_stack_is_found(calls):
    assert printed(calls, handler("main.split", "$return[0] $return[1]", "return")) == ["8 -8"]


@pytest.mark.parametrize(("function", "name", "value"), [("blank", "n", 2), ("padded", "small", 5)])
def test_a_blank_parameter_never_shifts_the_others(calls, function, name, value):
    # Only newer compilers describe a parameter that is called `_`.
    listed = ichno("probe", "-L", f'process("{calls}").function("main.{function}").call').stdout
    script = handler(f"main.{function}", f"${name}")
    if f"${name}:" in listed:
        assert printed(calls, script) == [str(value)]
    else:
        run = probe("kernel", [calls], "-e", script, status=1)
        assert "leaves out some of this function's parameters" in run.stderr


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (handler("main.mixed", "$ratio"), "floating-point register"),
        (handler("main.mixed", "$count"), "only a `.return` probe has it"),
        (handler("main.kinds", "$return", "return"), "returns nothing"),
        (handler("main.subtract.abi0", "returnval()", "return"), "result on the stack"),
    ],
    ids=["float", "result-at-entry", "no-result", "assembly-result"],
)
def test_what_cannot_be_read_is_refused(calls, script, reason):
    assert reason in probe("kernel", [calls], "-e", script, status=1).stderr


@pytest.mark.parametrize("flags", [[], ["-buildmode=pie"]], ids=["fixed", "pie"])
def test_a_stripped_program_keeps_its_names_and_conventions(build, flags):
    assert printed(
        build("calls", STRIPPED, *flags),
        handler("main.add", "long_arg(1) long_arg(2)"),
        handler("main.add", "returnval()", "return"),
        handler("main.subtract", "long_arg(1) long_arg(2)"),
    ) == ["1000 234", "1234", "50 8"]


@pytest.mark.parametrize("linker", ["internal", "external"])
def test_c_functions_in_a_go_program_follow_c(build, linker):
    assert printed(
        build("cgo", f"-ldflags=-linkmode={linker}"),
        handler("main.add", "long_arg(1) $b"),
        handler("c_add", "long_arg(1) long_arg(2)"),
    ) == ["1000 234", "1001 235"]


def test_a_stripped_program_from_an_external_linker_keeps_its_names(build):
    program = build("cgo", STRIPPED, "-buildmode=pie")
    assert printed(program, handler("main.add", "long_arg(1) long_arg(2)")) == ["1000 234"]
