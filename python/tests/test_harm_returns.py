"""A return probe changes nothing that a program can learn from its return addresses."""

import arm
import pytest
from probing import compiled
from watching import each_way, mentions, watch_functions

# For each scene: the file, the returns that must be counted, and those that may be skipped by name.
SCENES = {
    "fibers": ("returning", {"yield": 30}, {"fiber": 3}),
    "dlsym": ("libinterposer.so", {"answer": 1}, {"find_next": 1}),
    "dlopen": ("libinterposer.so", {"open_neighbor": 1}, {"open_library": 1}),
    "return-address": ("returning", {"work": 1}, {"whence": 2, "whence_by_tail_call": 1}),
    "backtrace": ("returning", {"descend": 4, "print_backtrace": 1}, {}),
    "entry-points": ("returning", {"main": 1}, {"_start": 0, "on_signal": 1, "cloned": 1}),
}
each_scene = pytest.mark.parametrize("scene", SCENES)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("returning")
    (folder / "near").mkdir()
    library = ["interposer.c", "-O2", "-g", "-shared", "-fPIC"]
    compiled(folder, *library, "-DREAL", output="libreal.so")
    compiled(folder, *library, "-DREAL", output="near/libneighbor.so")
    compiled(folder, *library, "-Wl,-rpath,$ORIGIN/near", output="libinterposer.so")
    linking = [f"-L{folder}", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-linterposer", "-lreal"]
    compiled(folder, "returning.c", "-O2", "-g", *linking)
    return folder


def watch_scene(way, scene, built, folder, functions):
    file = built / SCENES[scene][0]
    if way == "record":
        functions = [f"{name}@{file}" for name in functions]
    return watch_functions(way, folder, f"{built}/returning {scene}", file, functions)


@each_way
@each_scene
def test_returns_are_counted_or_the_function_is_named(way, scene, built, tmp_path):
    _, required, optional = SCENES[scene]
    watch = watch_scene(way, scene, built, tmp_path, [*required, *optional])
    assert "answer is -1" not in watch.outcome.stdout
    assert {name: watch.returns[name] for name in required} == required
    for name, count in optional.items():
        assert watch.returns[name] == count or mentions(watch.summary, rf"\b{name}\b"), name


@each_way
@each_scene
@pytest.mark.arm
def test_every_function_of_the_file_has_a_return_probe(way, scene, built, tmp_path):
    _, required, _ = SCENES[scene]
    watch = watch_scene(way, scene, built, tmp_path, ["*"])
    assert {name: watch.returns[name] for name in required} == required


@each_way
@pytest.mark.arm
def test_a_probe_leaves_alone_the_function_in_which_its_own_ends(way, tmp_path):
    failing = compiled(tmp_path, "failing.cpp", "-O2", "-g")
    watch = watch_functions(way, tmp_path, "./failing hot", failing, ["cold", "main"])
    assert watch.returns == {"main": 1}


@each_way
@pytest.mark.arm
def test_a_signal_handler_can_throw_out_of_a_probed_function(way, tmp_path):
    faulting = compiled(tmp_path, "faulting.cpp", "-O2", "-fnon-call-exceptions")
    watch = watch_functions(way, tmp_path, "./faulting", faulting, ["load", "divide", "main"])
    # Arm divides by zero without a fault.
    assert watch.outcome.stdout == ("0" if arm.IS_ON else "caught 8") + "\ncaught 11\n"
    assert watch.returns == {"main": 1} | ({"divide": 1} if arm.IS_ON else {})
