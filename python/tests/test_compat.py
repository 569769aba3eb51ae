"""Runs the same scripts under Debian's modules and under ours."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from traces import EXAMPLE, START, public

SCRIPTS = Path(__file__).with_name("old_scripts")
DEBIAN = "/usr/bin/python3"
REAL = ["tc-ros2", "tc-cyg-profile", "tc-perf-taskset2", "tc-debuginfo-test-app4"]
LOSSY = ["discarded-events", "lost-packets", "oversized-event"]
SMALL = [
    "tc-mpi-gather",
    "barectf-dynamic-array-of-static-array-of-double",
    "barectf-ert-spec-ctx-payload",
    "barectf-real-float",
    "bt-ctf1-meta-variant-same-with-underscore",
    "bt-ctf1-no-packet-context",
    "zephyr-instrumentation",
]


def compare(script, case, *arguments):
    words = [SCRIPTS / script, public(case) if case else EXAMPLE, *arguments]
    theirs = subprocess.run([DEBIAN, *words], capture_output=True, text=True, check=True)
    ours = subprocess.run(
        [sys.executable, "-m", "ichno.compat", *words], capture_output=True, text=True, check=False
    )
    assert ours.returncode == 0, ours.stderr
    assert theirs.stdout
    pairs = zip(ours.stdout.splitlines(), theirs.stdout.splitlines(), strict=True)
    for number, (our_line, their_line) in enumerate(pairs):
        assert our_line == their_line, f"line {number + 1}"


@pytest.mark.parametrize("case", [None, *REAL, *LOSSY, *SMALL])
def test_bt2_messages(case):
    compare("bt2_messages.py", case)


@pytest.mark.parametrize("case", [None, *REAL, *SMALL])
def test_bt2_fields_and_classes(case):
    compare("bt2_introspect.py", case)


@pytest.mark.parametrize("case", [None, "tc-ros2", "discarded-events"])
def test_bt2_ways_to_open(case):
    compare("bt2_open.py", case)


@pytest.mark.parametrize("case", [None, *REAL, "discarded-events", "double-array"])
def test_babeltrace_1(case):
    compare("babeltrace_events.py", case)


@pytest.mark.parametrize("case", [None, "tc-ros2", "bt-ctf1-intersection-nointersect"])
def test_babeltrace_1_declarations(case):
    compare("babeltrace_declarations.py", case)


def test_a_trace_begins_with_its_first_packet():
    """Debian's bindings give the beginning of the last one."""
    done = run(f"""import babeltrace
path = "{public("bt-ctf1-intersection-nointersect")}"
print(babeltrace.TraceCollection().add_trace(path, "ctf").timestamp_begin)""")
    assert done.stdout == "13515309000000000\n", done.stderr


# These serve plugins, writers, or the bindings' own insides.
NOT_FOR_READING = re.compile(
    r"bt2\.(_\w*(Component|ErrorCause|IncompleteUser)\w*|component_descriptor|mip)"
    r"|babeltrace\.(CTFWriter|SEEK_\w+|_babeltrace|bt_\w+|collections_abc|field_error|\w+_format(_list)?)"
    r"|(CTFWriter|bt_iter_pos_u)\.\w+|\w+\.__\w+__"
    r"|.*\.(insert|clear|pop|popitem|setdefault|update|append_member|(add|remove)_destruction_listener)"
)


def test_every_name_that_a_reading_script_can_use_is_there():
    cases = ["discarded-events", "lost-packets", "tc-mpi-gather", "barectf-enum-senum64", *SMALL]
    words = [SCRIPTS / "names.py", EXAMPLE, *map(public, cases)]
    names = []
    for interpreter in [[DEBIAN], [sys.executable, "-m", "ichno.compat"]]:
        found = json.loads(subprocess.check_output([*interpreter, *words]))
        names.append({f"{owner}.{name}" for owner, own in found.items() for name in own})
    theirs, ours = names
    assert {
        "bt2.set_global_logging_level",
        "Event.handle",
        "0:bench:tick.event.packet.stream.cls.id",
    } <= theirs
    missing = sorted(name for name in theirs - ours if not NOT_FOR_READING.fullmatch(name))
    assert not missing, "\n".join(missing)


def test_an_event_knows_its_trace_and_the_logging_level_is_kept():
    paths = [str(EXAMPLE), str(public("discarded-events"))]
    done = run(f"""import babeltrace
traces = babeltrace.TraceCollection()
handles = [traces.add_trace(path, "ctf") for path in {paths}]
assert {{event.handle for event in traces.events}} == set(handles)
bt2.set_global_logging_level(bt2.LoggingLevel.ERROR)
print(bt2.get_global_logging_level())""")
    assert done.stdout == "5\n", done.stderr


def run(text):
    script = f"import ichno.compat; ichno.compat.install(); import bt2\n{text}"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    "text",
    ["bt2.Graph()", "bt2.find_plugin('utils')", "class Sink(bt2._UserSinkComponent): pass"],
)
def test_graphs_and_plugins_say_that_they_are_not_supported(text):
    assert "is not supported" in run(text).stderr


def test_events_are_mappings_and_bounds_keep_their_digits(big):
    output = run(f"""for m in bt2.TraceCollectionMessageIterator({str(big)!r}, end=1714571140.098212):
        if isinstance(m, bt2._EventMessageConst):
            last = m
    \nprint(last.default_clock_snapshot.ns_from_origin, dict(last.event))
    \nprint('n' in last.event, 'x' in last.event, last.event.get('x', 4))""")
    assert output.stdout.splitlines() == [
        f"{START + 31} {{'n': 31, 'text': 's3', 'cpu_id': 1}}",
        "True False 4",
    ], output.stderr
