"""What each released version of the format looks like. These files are never made anew."""

import json
import shutil
import struct

import pytest
from traces import ROOT, answer, command, printed

FIXTURES = ROOT / "fixtures"
TRACES = sorted(f"{path.parent.name}/{path.stem}" for path in FIXTURES.glob("*/*.jsonl"))


@pytest.mark.parametrize("name", TRACES)
def test_every_event_is_read(name):
    lines = (FIXTURES / f"{name}.jsonl").read_text().splitlines()
    events = printed(FIXTURES / name)
    # Where a folder has several traces, each event has the path of its own.
    for event in filter(lambda event: "trace" in event, events):
        event["trace"] = event["trace"].removeprefix(f"{(FIXTURES / name).parent}/")
    assert events == list(map(json.loads, lines)) != []


def test_version_1_keeps_its_meaning():
    assert answer("info", FIXTURES / "1/overwritten")["lost_events"] == 70
    report = answer("latency", "--calls", FIXTURES / "1/overwritten")
    [group] = report["groups"]
    assert (group["key"], report["call_cost_ns"]) == ({"function": "sum"}, 90)
    assert (group["count"], group["without_beginning"]) == (21, 70)
    for name in ("1/recorded-1.8", "1/recorded-2"):
        [group] = answer("latency", "--calls", FIXTURES / name)["groups"]
        assert (group["key"], group["count"]) == ({"function": "robot:cycle"}, 2)
    script = """probe process.mark("start") { print($arg1) }
        probe process.function("sum").return { print(@entry($n), $return, @entry(user_string($name))) }"""
    run = command("probe", "-e", script, "--trace", FIXTURES / "1/probed")
    assert run.stdout == "700first11first23first"


def test_version_2_keeps_its_meaning():
    report = answer("latency", "--calls", FIXTURES / "2/recorded-1.8")
    check, look_up = report["groups"]
    assert (check["count"], check["by_exception"], check["total_ns"]) == (3, 1, 86_959)
    assert (look_up["count"], look_up["by_tail_call"], report["call_cost_ns"]) == (1, 1, 98)
    script = """probe process.provider("demo").mark("start") { print($arg1, " ") }
        probe process.function("look_up") { print(strlen(user_string($name)), " ") }
        probe process.function("check").return { print(@entry($n), $return, " ") }"""
    run = command("probe", "-e", script, "--trace", FIXTURES / "2/recorded-1.8")
    assert (run.stdout, "was cut" in run.stderr) == ("-7 511 010 212 ", True)
    [group] = answer("latency", "--calls", FIXTURES / "2/go")["groups"]
    assert (group["key"], group["count"]) == ({"function": "main.greet"}, 3)
    assert answer("check", FIXTURES / "2/recorded-2")["findings"] == []
    [finding] = answer("check", FIXTURES / "2/probed")["findings"]
    assert finding["kind"] == "unprobed"


def test_the_kernels_events_of_version_2_keep_their_meaning():
    [group] = answer("latency", "--calls", "--why", FIXTURES / "2/kernel")["groups"]
    wait = group["why"]["causes"][0]
    assert (wait["state"], wait["syscall"], wait["by"]["name"]) == ("blocked", "fsync", "disk")
    assert {"save", "main"} <= set(wait["stack"])
    assert group["why"]["unknown_ns"] == 0


def test_packets_that_a_killed_recorder_had_not_published_are_no_damage(tmp_path):
    trace = shutil.copytree(FIXTURES / "2/recorded-1.8", tmp_path / "trace")
    published = (trace / "stream_0").read_bytes()
    # They all lie in the padding of one empty packet.
    tail = bytearray(published[:104] + published)
    shutil.rmtree(trace / "index")
    (trace / "stream_0").write_bytes(
        tail[:48] + struct.pack("<QQ", 8 * 104, 8 * len(tail)) + tail[64:]
    )
    assert answer("check", trace)["findings"] == []


def test_a_sessions_chunks_of_version_2_keep_their_meaning():
    folder = FIXTURES / "2/session"
    for trace in [folder, folder / "ust", folder / "archives"]:
        [init] = printed(trace, "-e", "app:init")
        assert (init["fields"], init["context"]["cpu_id"]) == ({"handle": 77}, 0)
    [group] = answer("latency", "--calls", folder)["groups"]
    assert (group["key"], group["count"]) == ({"function": "app:request"}, 2)
