"""The server of `ichno view`, on traces of several segments whose truth is known."""

import bisect
import collections
import http.client
import json
import os
import random
import signal
import struct
import time
import urllib.error
import urllib.parse
from pathlib import Path

import pytest
from recordings import ENDINGS, recording
from running import wait_until
from traces import (
    EXAMPLE,
    KERNEL,
    START,
    answer,
    build,
    command,
    packet,
    story,
    switch,
    threaded,
    write,
)
from viewing import CALLS, DIRECT, MARKS, PAIRS, STATE, served

SEGMENT = 1 << 15
SPANS = {f"{name}_{end}": "n" for name in "abc" for end in ("begin", "end")}
TIDS = (11, 12, 13)


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    """The server, the events, and each call as (tid, its stack, beginning, end)."""
    chance, now, events, calls = random.Random(1), START, [], []
    stacks = {tid: [] for tid in TIDS}
    while len(events) < 3.5 * SEGMENT or any(stacks.values()):
        # Ties and pauses, and a thread that sleeps through whole segments.
        now += chance.choice([0, 1, 7, 40]) + 10**7 * (chance.random() < 0.0001)
        tid = chance.choice(TIDS[: 2 if 1000 < len(events) < 3 * SEGMENT else 3])
        stack, is_late = stacks[tid], len(events) > 3.5 * SEGMENT
        if chance.random() < 0.2:
            name = "tick"
        elif len(stack) > 2 - 2 * is_late and (is_late or chance.random() < len(stack) / 10):
            calls.append((tid, tuple(name for name, _ in stack), stack[-1][1], now))
            name = f"{stack.pop()[0]}_end"
        elif is_late:
            continue
        else:
            stack.append((chance.choice("abc"), now))
            name = f"{stack[-1][0]}_begin"
        events.append((tid, now, name, len(events)))
    with served(threaded(tmp_path_factory.mktemp("t"), SPANS | {"tick": "n"}, events)) as server:
        server.ask("outline")
        yield server, events, calls


@pytest.mark.parametrize("at", [0, SEGMENT, 2 * SEGMENT - 30, 5 * SEGMENT // 2, 3 * SEGMENT, -1])
def test_a_close_view_has_every_slice_exactly(nested, at):
    server, events, calls = nested
    begin, end, labels = events[at][1] - 2000, events[at][1] + 2000, server.ask("outline")["labels"]
    shown = [call for call in calls if call[2] <= end and call[3] >= begin]
    assert len(shown) > 5
    for tid, depth in {(tid, len(stack) - 1) for tid, stack, *_ in shown}:
        runs = server.runs((server.track(tid), CALLS, depth), begin, end)
        own = [(b, e, s[-1]) for t, s, b, e in shown if (t, len(s) - 1) == (tid, depth)]
        assert sum(run[3] for run in runs) == len(own)
        # Only slices without any length can share a pixel here.
        assert [(b, e, labels[n]) for b, e, n, *_ in runs if b < e] == [
            c for c in own if c[0] < c[1]
        ]


def test_a_wide_view_fits_its_pixels_and_counts_everything(nested):
    server, events, calls = nested
    begin, end = events[0][1], events[-1][1]
    for width in (100, 1500):
        runs = server.runs((0, MARKS, 0), begin, end, width)
        assert sum(run[3] for run in runs) == len(events)
        assert len(runs) <= 2 * width
        assert all(e - b <= (end - begin) / width for b, e, *_ in runs)
        runs = server.runs((server.track(11), CALLS, 3), begin, end, width)
        assert sum(run[3] for run in runs) == sum(c[0] == 11 and len(c[1]) == 4 for c in calls)


@pytest.mark.parametrize("where", ["", "n % 3 == 0", "n % 9001 == 0", "n > 70000 && n < 70100"])
def test_the_table_scrolls_through_every_event(nested, where):
    server, events, _ = nested
    test = compile(where.replace("&&", "and") or "True", "where", "eval")
    kept = [event for event in events if eval(test, {"n": event[3]})]
    for first in {0, len(kept) // 2, min(SEGMENT - 5, len(kept)), len(kept) - 3}:
        page = server.ask("events", where=where, first=first, count=40)
        assert page["total"] == len(kept)
        assert [(int(r["time_ns"]), r["name"], r["fields"]) for r in page["rows"]] == [
            (when, name, f"n = {n}") for _, when, name, n in kept[first : first + 40]
        ]
    middle = kept[len(kept) // 2][1]
    found = server.ask("locate", where=where, begin=middle)["row"]
    assert found == sum(event[1] < middle for event in kept)


def test_the_flame_graph_counts_the_part_of_each_call_in_the_range(nested):
    server, events, calls = nested
    begin, end = events[SEGMENT + 900][1], events[2 * SEGMENT + 50][1]
    truth = collections.Counter()
    for _, stack, first, last in calls:
        truth[stack] += max(0, min(last, end) - max(first, begin))
    paths, found = [], collections.Counter()
    for parent, name, total, _, count in server.ask("flame", begin=begin, end=end)["nodes"]:
        paths.append(() if parent is None else (*paths[parent], name))
        found[paths[-1]] += int(total) * (count > 0)
    assert +found == +truth


def test_a_plot_has_the_extremes_of_each_pixel_and_then_each_value(nested):
    server, events, _ = nested
    ticks = [(when, n) for _, when, name, n in events if name == "tick"]
    for begin, end in [(ticks[0][0], ticks[-1][0]), (ticks[20000][0], ticks[20020][0])]:
        cells = server.ask("plot", field='["tick","n"]', begin=begin, end=end, width=900)["cells"]
        shown = [(when - begin, n) for when, n in ticks if begin <= when <= end]
        for first, last, least, most, count, *_ in cells:
            own, shown = shown[:count], shown[count:]
            assert (own[0], own[-1]) == ((first, least), (last, most))
        assert not shown


def test_large_integers_and_nested_fields_plot_exactly(tmp_path):
    events = [(0, START + n, struct.pack("<qq", 0, START + 3 * n)) for n in range(3)]
    with served(write(tmp_path, [("e", "struct { i64 a[2]; } s;")], [[packet(0, 0, events)]])) as s:
        plot = s.ask("plot", field='["e","s","a",1]', begin=START, end=START + 9, width=100)
        assert [int(plot["base"]) + int(c[2]) for c in plot["cells"]] == [
            START + n for n in (0, 3, 6)
        ]


def test_kernel_states_go_on_across_segments(tmp_path):
    classes = KERNEL | {"syscall_entry_read": "", "syscall_exit_read": "", "tick": ""}
    ticks = [(0, 1000 + n, "tick") for n in range(SEGMENT)]
    events = [switch(0, 10, 0, 5), (0, 20, "syscall_entry_read"), switch(0, 30, 5, 6), *ticks]
    late = 100_000
    events += [(0, late, "sched_wakeup", "t5", 5), switch(0, late + 10, 6, 5, state=0)]
    events += [
        (0, late + 20, "syscall_exit_read"),
        switch(0, late + 30, 5, 0),
        (0, late + 40, "tick"),
    ]
    with served(story(tmp_path, classes, events)) as server:
        [cpu], (five, six) = server.ask("outline")["cpus"], map(server.track, (5, 6))
        running, syscall, waiting, blocked, preempted = range(5)

        def slices(*row):
            return [run[:3] for run in server.runs(row, late - 50, late + 50)]

        assert slices(five, STATE, 0) == [
            (30, late, blocked),
            (late, late + 10, waiting),
            (late + 10, late + 20, syscall),
            (late + 20, late + 30, running),
        ]
        assert slices(six, STATE, 0) == [
            (30, late + 10, running),
            (late + 10, late + 40, preempted),
        ]
        assert [s[:2] for s in slices(five, CALLS, 0)] == [(20, late + 20)]
        assert [s[:2] for s in slices(cpu["track"], CALLS, 0)] == [
            (30, late + 10),
            (late + 10, late + 30),
        ]
        assert len(server.runs((six, MARKS, 0), 1000 + SEGMENT - 2, 2000 + SEGMENT)) == 2


def test_pairs_nest_or_match(tmp_path):
    steps = [("ask", 1), ("ask", 2), ("get", 1), ("get", 2), ("ask", 3), ("other", 0)]
    trace = threaded(
        tmp_path,
        {"ask": "k", "get": "k", "other": "k"},
        [(7, 10 * t, *s) for t, s in enumerate(steps)],
    )
    with served(trace, "--from", "ask", "--to", "get") as server:

        def lanes(**pair):
            rows = [(server.track(7, **pair), PAIRS, depth) for depth in (0, 1)]
            return [
                [(b, e, flags) for b, e, _, _, flags in server.runs(r, 0, 99, **pair)] for r in rows
            ]

        assert lanes() == [[(0, 30, 0), (40, 40, 1)], [(10, 20, 0)]]
        matched = json.dumps([{"from": "ask", "to": "get", "matching": "k"}])
        assert lanes(pairs=matched) == [[(0, 20, 0), (40, 40, 1)], [(10, 30, 0)]]
        assert lanes(pairs="[]") == [[], []]


@pytest.mark.parametrize("clock", [lambda n: 5, lambda n: n % 100_000], ids=["stuck", "backwards"])
def test_a_bad_clock_loses_no_row(tmp_path, clock):
    events = [(0, START + clock(n), struct.pack("<Q", n)) for n in range(150_000)]
    packets = [packet(0, n, events[1000 * n : 1000 * (n + 1)]) for n in range(150)]
    with served(write(tmp_path, [("e", "u64 n;")], [packets])) as server:
        assert server.ask("outline")["events"] == len(events)
        for first in (SEGMENT - 2, 99_998, 2 * SEGMENT - 2, 149_996):
            rows = server.ask("events", first=first, count=4)["rows"]
            assert [(r["fields"], int(r["time_ns"])) for r in rows] == [
                (f"n = {n}", START + clock(n)) for n in range(first, first + 4)
            ]


def test_the_command_line_selects(big):
    with served(big, "--where", "n % 2 == 0", "--begin", "1714571140.098212969") as server:
        assert server.ask("outline")["events"] == 99_500
        page = server.ask("events", where="n % 3 == 0", first=30_000, count=1)
        assert page["rows"][0]["fields"].startswith(f"n = {1002 + 6 * 30_000},")


def test_it_serves_only_its_owner_and_only_the_page():
    with served(EXAMPLE) as server:
        url = urllib.parse.urlsplit(server.url)

        def status(path, host=url.netloc, method="GET"):
            connection = http.client.HTTPConnection(url.netloc)
            connection.request(method, path, headers={"Host": host})
            return connection.getresponse().status

        assert status(url.path) == status(url.path + "outline", "localhost:1") == 200
        for path in ["/", "/outline", "/main.js", f"/{'0' * 32}/", url.path[:-2] + "/outline"]:
            assert status(path) == 403
        for host in ["example.test", f"127.0.0.1.example.test:{url.port}", ""]:
            assert status(url.path + "outline", host) == 403
        for name in ["../Cargo.toml", "..%2FCargo.toml", "metadata", "/etc/hostname"]:
            assert status(url.path + name) == 404
        for question in ["picture?rows=x", "events?first=-1", "plot?field=[]", "event?id=999"]:
            assert status(url.path + question) == 400
        ends = f"begin={-(2**63)}&end={2**63 - 1}"
        assert status(f"{url.path}picture?rows=0.0.0,999.3.255&{ends}") == 200
        assert status(url.path, method="POST") == 405
        assert f" 0100007F:{url.port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()
        taken = command("view", "--port", str(url.port), EXAMPLE, check=False)
        assert (taken.returncode, "cannot listen on port" in taken.stderr) == (1, True)
        with served(EXAMPLE) as other:
            assert urllib.parse.urlsplit(other.url).path != url.path
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(10) == 0


def test_a_wrong_pair_is_refused_before_anything_is_served():
    run = command("view", "--from", "bench:tic", "--to", "bench:batch", EXAMPLE, check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert "the nearest names are `bench:tick`" in run.stderr


def test_record_opens_the_browser_with_a_ticket_for_one_visit(tmp_path):
    source = '#include <lttng/tracef.h>\nint main(void) { lttng_ust_tracef("x"); return 3; }'
    program, opener, note = (
        build(tmp_path, source, "-llttng-ust"),
        tmp_path / "xdg-open",
        tmp_path / "url",
    )
    opener.write_text(f'#!/bin/sh\necho "$1" > {note}.new; mv {note}.new {note}\n')
    opener.chmod(0o755)
    settings = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with served("-o", tmp_path / "t", program, before=["record", "--view"], env=settings) as server:
        assert server.ask("outline")["events"] == 1
        wait_until(note.exists)
        ticket = note.read_text().strip()
        assert ticket != server.url == DIRECT.open(ticket).url
        with pytest.raises(urllib.error.HTTPError, match="403"):
            DIRECT.open(ticket)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(10) == 3


def test_slices_end_at_exceptions_and_jumps_and_follow_goroutines(tmp_path):
    with served(recording(tmp_path, ENDINGS, unprobed=[(2, 5, 6)])) as server:
        outline = server.ask("outline")
        [goroutine] = [t for t in outline["threads"] if t["name"] == "goroutine 0xc000"]

        def slices(track, depth):
            runs = server.runs((track, CALLS, depth), 0, 200)
            return [(outline["labels"][run[2]], run[0], run[1], run[4]) for run in runs]

        thread = server.track(101)
        assert slices(thread, 1) == [("b", 10, 20, 0), ("c", 30, 50, 0), ("b", 60, 65, 0)]
        assert slices(thread, 2) == [("d", 36, 50, 0)]
        assert slices(goroutine["track"], 0) == [("a", 110, 130, 0)]
        flame = server.ask("flame", begin=0, end=200)
        totals = sorted((name, int(total)) for _, name, total, _, n in flame["nodes"] if n)
        assert totals == [("a", 20), ("a", 100), ("b", 15), ("c", 20), ("d", 14)]
        assert flame["untimed"] == 0
        assert (outline["missing"]["packets"], outline["missing"]["unprobed"]) == ("0", 1)


def test_a_jump_at_the_end_of_a_segment_is_remembered(tmp_path):
    def filler(begin):
        return [(102, begin + n, "unwind", 0, 0) for n in range(SEGMENT)]

    events = [(101, 0, "call", "a", 800), *filler(1), (101, 50_000, "tail", "a", 800)]
    events += [
        *filler(60_000),
        (101, 100_000, "call", "b", 700),
        (101, 100_010, "return", "b", 700),
    ]
    with served(recording(tmp_path, events)) as server:
        row = (server.track(101), CALLS, 0)
        assert [run[:2] for run in server.runs(row, 0, 100_010)] == [
            (0, 50_000),
            (100_000, 100_010),
        ]
        nodes = server.ask("flame", begin=99_000, end=100_010)["nodes"]
        assert [(name, total) for _, name, total, _, count in nodes if count] == [("b", "10")]


def test_a_slices_causes_are_those_of_latency_wherever_its_segments_begin(tmp_path):
    classes = KERNEL | {"syscall_entry_read": "", "syscall_exit_read": ""}
    # Thread 6 runs from the start, and only the saved state says so when the read begins.
    events = [switch(0, 0, 0, 5), switch(1, 0, 0, 6)]
    events += [switch(2, 1 + n, 8 + n % 2, 9 - n % 2, state=0) for n in range(5 * SEGMENT)]
    begin, end = 3 * SEGMENT, 9 * SEGMENT // 2
    events += [(0, begin, "syscall_entry_read"), switch(0, begin + 10, 5, 0)]
    events += [
        (1, end - 30, "sched_wakeup", "t5", 5),
        switch(0, end - 10, 0, 5),
        (0, end, "syscall_exit_read"),
    ]
    events += [switch(1, 5 * SEGMENT, 6, 0)]
    trace = story(tmp_path, classes, events)
    why = answer("latency", "--syscalls", "--why", trace)["groups"][0]["slowest"][0]["why"]

    def shape(causes, key):
        return [
            (own["state"], int(own[key]), shape(own.get("meanwhile", []), key)) for own in causes
        ]

    with served(trace) as server:
        thread = server.ask("thread", tid=5, begin=end)["thread"]
        found = server.ask("slice", thread=thread, kind="call", begin=begin, end=end)
        assert sorted(shape(found["why"]["causes"], "total_ns")) == sorted(
            shape(why["causes"], "ns")
        )
        assert why["causes"][0]["meanwhile"][0]["state"] == "running"
        waker = server.ask("thread", tid=6, begin=end)["thread"]
        assert server.ask("states", thread=waker, begin=begin, end=begin + 99)["states"][0] == "99"


def test_search_goes_through_every_segment(nested):
    server, events, _ = nested
    begins = [number for number, event in enumerate(events) if event[2] == "b_begin"]
    for step in (0, SEGMENT, begins[-1]):
        place = bisect.bisect_left(begins, step)
        found = server.ask("search", text="B_BEGIN", id=step)
        assert found == {"total": len(begins), "number": place + 1, "id": begins[place]}
        assert (
            server.ask("search", text="B_BEGIN", id=step, goes_back="true")["id"]
            == begins[place - 1]
        )


def test_an_index_is_kept_outside_the_trace_and_never_trusted_when_stale(tmp_path):
    count = 4 * SEGMENT
    events = [(1, START + 10 * n, ["a_begin", "a_end"][n % 2], 7) for n in range(count)]
    trace = threaded(tmp_path / "trace", SPANS, events)
    [stream] = [file for file in trace.iterdir() if file.name != "metadata"]
    folder = tmp_path / "cache/ichno/view"
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    def opened(*options, until=lambda: True):
        """The selected events, a close view, and the bytes that the server had read when it was ready."""
        with served(trace, *options, env=settings) as server:
            total = server.ask("outline")["events"]
            status = Path(f"/proc/{server.process.pid}/io").read_text().split()
            close = server.runs((server.track(1), CALLS, 0), events[-9][1], events[-1][1])
            wait_until(until)
            return total, close, int(status[status.index("rchar:") + 1])

    def stored():
        return {file: file.stat().st_ino for file in folder.glob("[0-9a-f]*")}

    # A file that has only just changed could change again unnoticed.
    time.sleep(2.1)
    first = opened("--where", "n == 7", until=stored)
    kept = stored()
    second = opened("--where", "n == 7")
    assert first[:2] == second[:2] and first[0] == count and stored() == kept
    assert second[2] < stream.stat().st_size < first[2]
    assert (
        sorted(trace.iterdir()) == sorted([stream, trace / "metadata"])
        and folder.stat().st_mode & 0o77 == 0
    )
    assert opened("--where", 'n == 7 && pp() == "a_end"')[0] == count // 2

    [file] = kept
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert opened("--where", "n == 7", until=lambda: stored()[file] != kept[file])[:2] == first[:2]

    # The size and the time of modification stay the same.
    before = stream.stat()
    with stream.open("r+b") as changed:
        changed.seek(stream.read_bytes().rindex(struct.pack("<q", 7)))
        changed.write(struct.pack("<q", 8))
    os.utime(stream, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(2.1)
    assert opened("--where", "n == 7")[0] == count - 1


@pytest.mark.slow
def test_a_crowd_of_threads_is_counted_whole_from_afar_and_exact_up_close(tmp_path):
    """Each segment has a slice of nearly every thread, so that sketches must join across segments."""
    threads, spans = 16_000, 3_400_000
    classes = [(name, "") for name in ("job_begin", "job_end")]
    ids = [struct.pack("<q", 1 + tid) for tid in range(threads)]
    events = [(n % 2, 10 * n, ids[n // 2 % threads]) for n in range(2 * spans)]
    packets = [
        packet(0, n, events[first : first + 50_000])
        for n, first in enumerate(range(0, len(events), 50_000))
    ]
    metadata = write(tmp_path, classes, [packets]) / "metadata"
    metadata.write_text(
        metadata.read_text().replace(
            "event.header :=", "event.context := struct { i64 vtid; }; event.header :="
        )
    )
    with served(tmp_path) as server:
        row = (server.track(7), CALLS, 0)
        own = [(20 * n, 20 * n + 10) for n in range(6, spans, threads)]
        far = server.runs(row, 0, 20 * spans)
        assert sum(run[3] for run in far) == len(own) > len(far)
        assert [run[:2] for run in server.runs(row, own[51][0] - 5, own[55][1] + 5)] == own[51:56]
