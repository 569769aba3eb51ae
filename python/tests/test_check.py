import struct

import pytest
from recordings import FINISHED, recording
from traces import EXAMPLE, HEAD, answer, command, packet, printed, public, write


def windows(trace, *options):
    return [
        (f["kind"], f["count"], f["possible"], f["likely"])
        for f in answer("check", trace, *options)["findings"]
    ]


def stream(folder, *packets):
    """Each is (number, total, begin, end, the times of its events)."""
    made = [
        packet(0, n, [(0, t, b"\0") for t in times], total, (a, b))
        for n, total, a, b, times in packets
    ]
    return write(folder, [("e", "u8 x;")], [made])


def test_a_sound_trace_passes():
    assert command("check", EXAMPLE).stdout == "40 events, and nothing is missing or damaged\n"


def test_a_gap_between_packets_is_the_likely_window(tmp_path, package):
    stream(
        tmp_path,
        (0, 0, 100, 200, [150]),
        (1, 100, 300, 400, [350]),
        (2, 100, 500, 600, [550]),
        (3, 200, 650, 750, [700]),
    )
    assert windows(tmp_path) == [
        ("discarded-events", 100, [200, 400], [200, 300]),
        ("discarded-events", 100, [600, 750], [600, 650]),
    ]
    run = command("check", tmp_path, check=False)
    assert (
        run.returncode,
        "200 events discarded" in run.stdout,
        "--subbuf-size" in run.stdout,
    ) == (1, True, True)
    with pytest.warns(package.LossWarning):
        list(trace := package.open(tmp_path))
    assert trace.check() == answer("check", tmp_path)
    assert [loss.likely_ns for loss in trace.losses] == [(200, 300), (600, 650)]


def test_without_a_gap_it_follows_the_last_event(tmp_path):
    stream(
        tmp_path,
        (0, 0, 100, 200, [150]),
        (1, 7, 200, 400, [210, 250]),
        (2, 9, 400, 600, [410]),
        (3, 9, 500, 700, [550]),
    )
    assert windows(tmp_path) == [
        ("discarded-events", 7, [200, 400], [250, 400]),
        ("discarded-events", 2, [400, 600], [410, 550]),
        ("overlapping-packets", 1, [500, 600], [500, 600]),
    ]


def test_missing_packets_a_late_start_and_time_running_backwards(tmp_path):
    stream(tmp_path, (6, 0, 100, 200, [150]), (9, 0, 300, 400, [350, 340]))
    assert windows(tmp_path) == [
        ("late-start", 6, [None, 100], [None, 100]),
        ("lost-packets", 2, [200, 300], [200, 300]),
        ("time-backwards", None, [340, 340], [340, 340]),
    ]


def test_a_counter_that_wraps(tmp_path):
    stream(tmp_path, (0, 0, 1, 2, [1]), (1, 2**32 - 2, 3, 4, [3]), (2, 3, 5, 6, [5]))
    metadata = tmp_path / "metadata"
    assert [found[:2] for found in windows(tmp_path)][1] == ("counter-reset", None)
    metadata.write_text(
        metadata.read_text().replace("u64 events_discarded", "u32 events_discarded; u32 _")
    )
    assert [found[1] for found in windows(tmp_path)] == [2**32 - 2, 5]


def test_damage_has_a_window(tmp_path):
    cut = stream(tmp_path, (0, 0, 100, 200, [150, 160])) / "ch_0"
    cut.write_bytes(cut.read_bytes()[:-3])
    assert windows(tmp_path) == [("damage", None, [150, None], [150, None])]


@pytest.mark.parametrize(
    ("case", "field", "misses"), [("discarded-events", "seq", 0), ("tc-hello-lost", "intfield", 1)]
)
def test_likely_windows_hold_the_real_losses(case, field, misses):
    events = [(event["time_ns"], event["fields"][field]) for event in printed(public(case))]
    gaps = [(a[0], b[0]) for a, b in zip(events, events[1:], strict=False) if b[1] != a[1] + 1]  # noqa: RUF007
    likely = [found[3] for found in windows(public(case)) if found[0] == "discarded-events"]
    assert len(likely) > misses
    starts = {begin for begin, end in gaps}
    assert sum(begin not in starts for begin, end in likely) == misses


def test_clock_field_names_events_that_are_off_by_wraps(tmp_path):
    wrap, true_times = 2**32, [1000, 2000, 2**32 + 3000, 2**32 + 4000]
    body = b"".join(struct.pack("<BIQ", 0, time % wrap, time - 50) for time in true_times)
    bits = 8 * (64 + len(body))
    (tmp_path / "ch_0").write_bytes(
        struct.pack("<IQQQQQQQI", 0xC1FC1FC1, 0, 0, 2 * wrap, bits, bits, 0, 0, 0) + body
    )
    short = (HEAD % "lttng-ust").replace("time timestamp;", "u32 timestamp;")
    (tmp_path / "metadata").write_text(
        short + "event { name = e; id = 0; fields := struct { u64 now; }; };"
    )
    assert windows(tmp_path) == []
    [finding] = answer("check", "--clock-field", "now", tmp_path)["findings"]
    assert (finding["kind"], finding["wraps"], [e["time_ns"] for e in finding["events"]]) == (
        "wrapped-clock",
        1,
        [3000, 4000],
    )
    assert "`now`" in command("check", "--clock-field", "nwo", tmp_path, check=False).stderr


@pytest.mark.parametrize("case", ["slow-paced-compact", "slow-paced-large"])
def test_clock_field_agrees_on_a_sound_recording(case):
    found = answer("check", "--clock-field", "mono_ns", public(case))
    assert (found["findings"], found["clock_field"]["agreeing"]) == ([], 42)


CALL = [(101, 10, "call", "a", 800), (101, 40, "return", "a", 800)]


@pytest.mark.parametrize(
    ("environment", "is_unfinished"),
    [({"ichno_format": 1}, False), ({"ichno_format": 2}, True), (FINISHED, False)],
)
def test_a_recording_without_its_closing_mark_is_unfinished(tmp_path, environment, is_unfinished):
    trace = recording(tmp_path, CALL, environment=environment)
    assert windows(trace) == [("unfinished", None, [None, None], [None, None])] * is_unfinished
    run = command("check", trace, check=False)
    assert run.returncode == is_unfinished
    assert ("1 recording that did not finish" in run.stdout) == is_unfinished


@pytest.mark.parametrize("is_copied", [False, True])
def test_an_unprobed_window_is_no_lost_packet(tmp_path, is_copied):
    trace = recording(tmp_path / "trace", CALL, unprobed=[(7, 20, 30), (0, 25, 50)])
    if is_copied:
        command("export", "--to", "ctf", "-o", tmp_path / "copy", trace)
        trace = tmp_path / "copy"
    assert windows(trace) == [("unprobed", None, w, w) for w in ([20, 30], [25, 50])]
    text = command("check", trace, check=False).stdout.replace(str(trace), "")
    assert "process 7 ran without its probes" in text
    assert not any(word in text for word in ("packet", "buffer", "overwrit"))
    info = answer("info", trace)
    assert (info["lost_packets"], info["unprobed_windows"]) == (0, 2)
    assert command("print", trace).stderr.count("Tracer discarded 1 packet") == 2


def test_only_format_2_has_unprobed_windows(tmp_path):
    trace = recording(tmp_path, CALL, environment={"ichno_format": 1}, unprobed=[(7, 20, 30)])
    assert windows(trace) == [("lost-packets", 1, [20, 30], [20, 30])]
