"""`record`'s options for functions and marks, with patches and through the kernel."""

import os
import pwd
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from probing import UNPRIVILEGED, compiled, ichno, needs_root
from traces import answer, printed
from watching import with_tracepoints

ALL = ["--function=handle,fetch,check"]


@pytest.fixture(scope="module", params=["dynamic", pytest.param("static", marks=needs_root)])
def requests(request, tmp_path_factory):
    """A static program cannot be patched, so it gets the kernel's probes."""
    flags = ["-static"] if request.param == "static" else []
    return compiled(tmp_path_factory.mktemp("requests"), "requests.c", "-O2", "-g", *flags)


def record(folder, program, *options, **settings):
    run = ichno("record", "-o", folder / "trace", *options, "--", program, **settings)
    return printed(folder / "trace"), run.stderr


def ends(events):
    """How often each function was entered and left."""
    return Counter((event["name"], event["fields"]["function"]["labels"][0]) for event in events)


def whole(**counts):
    return {
        (end, name): count
        for name, count in counts.items()
        for end in ["ichno:call", "ichno:return"]
    }


def column(events, name, field):
    return [event["fields"][field] for event in events if event["name"] == name]


@pytest.mark.arm
def test_arguments_and_results_by_name(requests, tmp_path):
    names = "--arg=request->size,request->path,frame,return"
    events, _ = record(tmp_path, requests, "--function=handle", names)
    assert column(events, "ichno:call", "request__size") == list(range(20))
    assert column(events, "ichno:call", "request__path") == ["/even", "/odd"] * 10
    assert column(events, "ichno:call", "frame_6") == [4_000_000_000] * 20
    assert column(events, "ichno:return", "return") == [2 * size - 5 for size in range(20)]


def test_an_argument_can_be_asked_of_one_function(requests, tmp_path):
    events, said = record(tmp_path, requests, *ALL, "--arg=check:size", "--arg=colour")
    with_size = [event for event in events if "size" in event["fields"]]
    assert ends(with_size) == {("ichno:call", "check"): 20}
    assert "--arg `colour` matches nothing" in said


def test_a_name_needs_debug_information_and_a_number_does_not(tmp_path):
    program = compiled(tmp_path, "requests.c", "-O2")
    events, said = record(tmp_path, program, "--function=check", "--arg=size,arg1")
    assert column(events, "ichno:call", "arg1") == list(range(20))
    assert "has no debug information" in said and "check:size" in said


@pytest.mark.parametrize("glob", ["request__*", "shop:request-done"])
@pytest.mark.arm
def test_marks_keep_their_names_and_arguments(glob, requests, tmp_path):
    events, said = record(tmp_path, requests, f"--mark={glob}")
    expected = [{"arg1": size, "arg2": 2 * size - 5} for size in range(20)]
    assert {event["name"] for event in events} == {"shop:request__done"}
    assert [{name: event["fields"][name] for name in expected[0]} for event in events] == expected
    assert "1 of 1 mark" in said
    script = 'probe process.provider("shop").mark("request-done") { print($arg1, " ") }'
    replayed = ichno("probe", "--trace", tmp_path / "trace", "-e", script).stdout
    assert replayed.split() == [str(size) for size in range(20)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--exclude-function=f*"], whole(handle=20, check=20)),
        (["--depth=2"], whole(handle=20, fetch=20)),
        (["--min-time=50ms"], whole(handle=2, fetch=2)),
        (["--min-time=50ms", "--depth=1"], whole(handle=2)),
        (["--where", 'function == "fetch"'], whole(fetch=20)),
        (["--arg=size", "--where", "size >= 17"], whole(fetch=3, check=3)),
        (["--arg=handle:return", "--where", "$return < 0"], whole(handle=3)),
        (["--arg=size,return", "--where", "size > 9 && $return % 2 == 0"], whole(check=10)),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_calls_are_kept_or_left_out_whole(options, expected, requests, tmp_path):
    events, said = record(tmp_path, requests, *ALL, *options)
    assert ends(events) == expected
    assert " 0 lost" in said
    groups = answer("latency", "--calls", tmp_path / "trace")["groups"]
    assert {group["key"]["function"]: group["count"] for group in groups} == {
        name: count for (_, name), count in expected.items()
    }


@pytest.mark.arm
def test_a_call_that_waits_for_its_result_keeps_its_place(requests, tmp_path):
    condition = 'function == "check" || $return == 33'
    events, _ = record(tmp_path, requests, *ALL, "--arg=handle:return", "--where", condition)
    names = [(event["name"], event["fields"]["function"]["labels"][0]) for event in events]
    assert names[-4:] == [
        ("ichno:call", "handle"),
        ("ichno:call", "check"),
        ("ichno:return", "check"),
        ("ichno:return", "handle"),
    ]


@pytest.mark.arm
def test_short_calls_take_no_room_in_the_programs_buffer(tmp_path):
    program = compiled(tmp_path, "subject.c", "-O2")
    options = ["--function=steps", "--min-time=1s", "--buffer-size=4K", "--mode=overwrite"]
    run = ichno("record", "-o", tmp_path / "trace", *options, program, "steps", 100_000)
    assert "ichno: 0 events kept, 0 lost" in run.stderr


@pytest.mark.parametrize("flags", ["-O1", pytest.param("-static", marks=needs_root)])
@pytest.mark.arm
def test_depth_recovers_from_a_jump_out_of_another_stack(flags, tmp_path):
    program = compiled(tmp_path, "unusual.c", flags)
    ichno("record", "-o", tmp_path / "trace", "-f", "work,escape", "--depth=1", program, "escape")
    assert ends(printed(tmp_path / "trace")) == whole(work=11) | {("ichno:call", "escape"): 1}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_another_convention_and_a_full_array(level, tmp_path):
    program = compiled(tmp_path, "unusual.c", "-g", level)
    options = ["--function=windows", "--arg=first,label->name"]
    ichno("record", "-o", tmp_path / "trace", *options, program, "values")
    fields = printed(tmp_path / "trace")[0]["fields"]
    assert (fields["first"], fields["label__name"], fields["cut"]) == (10, "abcdefgh", 0)


def test_a_misspelled_field_is_named(requests, tmp_path):
    _, said = record(tmp_path, requests, *ALL, "--arg=size", "--where", "sise > 1")
    assert "the nearest names are `size`" in said


def test_a_span_is_kept_with_its_end(tmp_path):
    program = with_tracepoints(tmp_path, "spans.c")
    events, said = record(tmp_path, program, "--where", "number == 3")
    assert [event["name"] for event in events] == ["app:step_begin", "app:step_end"]
    assert "--where left out 18 events" in said


@needs_root
@pytest.mark.arm
def test_a_go_program_is_recorded_with_its_strings_and_results(tmp_path):
    program = compiled(tmp_path, "greeting.go")
    events, said = record(tmp_path, program, "--function=main.greet", "--arg=*")
    assert "through the kernel" in said
    assert column(events, "ichno:call", "name") == ["ada", "brian", ""]
    assert column(events, "ichno:call", "times") == [1, 2, 3]
    assert column(events, "ichno:return", "return") == [3, 10, 0]
    assert column(events, "ichno:return", "return2") == [0, 1, 1]
    assert column(events, "ichno:call", "goroutine") == column(events, "ichno:return", "goroutine")


@needs_root
@pytest.mark.arm
def test_a_static_descendant_is_recorded_from_its_first_call(tmp_path):
    program = compiled(tmp_path, "work.c", "-O1", "-static")
    ichno("record", "-o", tmp_path / "trace", "-f", "work", "sh", "-c", f"{program}; {program}")
    assert ends(printed(tmp_path / "trace")) == whole(work=200)


def test_without_privilege_a_static_program_is_named_with_both_reasons(tmp_path):
    program = compiled(tmp_path, "work.c", "-O1", "-static")
    _, said = record(tmp_path, program, "--function=work", before=UNPRIVILEGED)
    assert "linked statically" in said and "CAP_BPF" in said


@pytest.mark.parametrize("compiler", ["cc", "clang"])
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -no-pie -fno-pie -fcf-protection"])
def test_a_build_with_profiling_calls(compiler, flags, tmp_path):
    options = ["-g", "-pg", "-mfentry", *flags.split()]
    program = compiled(tmp_path, "work.c", *options, compiler=compiler)
    events, _ = record(tmp_path, program, "--function=work", "--arg=x", cwd=tmp_path)
    assert ends(events) == whole(work=100)
    assert column(events, "ichno:call", "x") == list(range(100))


def test_a_build_whose_returns_are_jumps_to_a_thunk(tmp_path):
    flags = ["-O2", "-fcf-protection=none", "-mfunction-return=thunk"]
    events, _ = record(tmp_path, compiled(tmp_path, "work.c", *flags), "--function=work")
    assert ends(events) == whole(work=100)


@needs_root
def test_the_command_runs_as_another_user(requests, tmp_path):
    nobody = pwd.getpwnam("nobody").pw_uid
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = Path(shutil.copy(requests, folder))
        run = ichno("record", "-o", tmp_path / "trace", "--user=nobody", *ALL, program)
    assert run.stdout == f"user {nobody}\n"
    assert ends(printed(tmp_path / "trace")) == whole(handle=20, fetch=20, check=20)


def test_an_unknown_user_leaves_no_trace(tmp_path):
    run = ichno("record", "-o", tmp_path / "trace", "--user=no-such-user", "true", status=1)
    assert "there is no user `no-such-user`" in run.stderr
    assert not (tmp_path / "trace").exists()
