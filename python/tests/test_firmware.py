"""Captures as they come from boards: without packets, with stray bytes, with odd clocks."""

import json
import random
import struct

import pytest
from traces import answer, command, printed

METADATA = """/* CTF 1.8 */
typealias integer { size = 8; align = 8; } := u8;
typealias integer { size = 16; align = 8; } := u16;
typealias integer { size = 32; align = 8; } := u32;
trace { major = 1; minor = %(minor)d; byte_order = le; %(packet_header)s };
stream { event.header := struct { u32 %(time)s; u8 id; }; %(packet_context)s };
event { name = enter; id = %(first)d; fields := struct { u32 thread; u32 n; }; };
event { name = take; id = 17; fields := struct { u32 lock; u32 n; u16 tick; }; };
event { name = log; id = 18; fields := struct { string text; u32 n; }; };
"""
PACKETS = {
    "packet_header": "packet.header := struct { u32 magic; };",
    "packet_context": """packet.context := struct { u32 packet_size; u32 packet_seq_num;
        u32 events_discarded; u32 cpu_id; };""",
}
BANNER = b"*** Booting Zephyr OS build v3.7.0 ***\r\n"


def capture(folder, data, **settings):
    usual = {
        "minor": 8,
        "time": "timestamp",
        "first": 16,
        "packet_header": "",
        "packet_context": "",
    }
    folder.mkdir(exist_ok=True)
    (folder / "metadata").write_text(METADATA % (usual | settings))
    (folder / "uart").write_bytes(data)
    return folder


def events(count, seed=0, start=1_000_000, first=16):
    """Each is its time, its name and its fields, and then its bytes."""
    dice, time, made = random.Random(seed), start, []
    for n in range(count):
        time += dice.randrange(5_000, 60_000)
        kind, name, values, payload = dice.choice(
            [
                (first, "enter", (0x20000400, n), struct.pack("<II", 0x20000400, n)),
                (17, "take", (0x20000C80, n, 7 * n), struct.pack("<IIH", 0x20000C80, n, 7 * n)),
                (18, "log", (f"line {n}", n), b"line %d\0" % n + struct.pack("<I", n)),
            ]
        )
        made.append(((time, name, *values), struct.pack("<IB", time % 2**32, kind) + payload))
    return made


def read(*arguments):
    run = command("print", "--json", *arguments, check=False)
    found = map(json.loads, run.stdout.splitlines())
    return [(e["time_ns"], e["name"], *e["fields"].values()) for e in found], run


def joined(made):
    return b"".join(data for _, data in made)


@pytest.mark.parametrize("first", [0, 16])
def test_a_tail_of_zeros_is_no_damage_and_no_event(tmp_path, first):
    made = events(50, first=first)
    for zeros in (1, 13, 100_000):
        trace = capture(tmp_path, joined(made) + bytes(zeros), first=first)
        for options in ([], ["--resync"]):
            found, run = read(*options, trace)
            assert (found, run.returncode, run.stderr) == ([event for event, _ in made], 0, "")


def test_zeros_before_more_data_are_damage(tmp_path):
    _, run = read(capture(tmp_path, joined(events(50)) + bytes(100) + b"x"))
    assert run.returncode == 1
    assert "--resync" in run.stderr


@pytest.mark.parametrize("seed", range(12))
def test_resync_finds_nearly_all_events_and_invents_none(tmp_path, seed):
    dice = random.Random(seed)
    made = events(3000, seed, start=2**32 - 40_000_000)
    data = BANNER * dice.randrange(40) + joined(made[:500])[dice.randrange(1, 9) :]
    for start in range(500, 3000, 500):
        part = joined(made[start : start + 500])
        # The last whole event's end and the next one's start are lost, or noise comes between.
        data = (
            data[: -dice.randrange(1, 5)]
            if seed % 2
            else data + dice.randbytes(dice.randrange(1, 90))
        )
        data += part[dice.randrange(1, 4) :]
    trace = capture(tmp_path, data)
    found, run = read("--resync", trace)
    truth = dict(made)
    assert set(found) <= set(truth)
    assert len(found) >= len(made) - 30
    assert run.returncode == 1
    kept = sum(len(truth[event]) for event in found)
    assert answer("info", "--resync", trace)["skipped_bytes"] == len(data) - kept


@pytest.mark.parametrize("seed", range(3))
def test_resync_finds_no_events_in_noise(tmp_path, seed):
    found, run = read("--resync", capture(tmp_path, random.Random(seed).randbytes(200_000)))
    assert (found, run.returncode) == ([], 1)


def packet(made, number, cpu=0, discarded=0):
    body = joined(made)
    return struct.pack("<5I", 0xC1FC1FC1, 8 * (20 + len(body)), number, discarded, cpu) + body


def test_resync_drops_a_packet_that_lost_bytes_and_keeps_the_next(tmp_path):
    made = events(60)
    packets = [packet(made[n * 20 : n * 20 + 20], n) for n in range(3)]
    packets[1] = packets[1][:100] + packets[1][111:]
    found, run = read("--resync", capture(tmp_path, BANNER + b"".join(packets), **PACKETS))
    assert found == [event for event, _ in made[:20] + made[40:]]
    assert "11 of this packet's" in run.stderr


def test_a_small_step_back_is_no_wrap_even_across_one(tmp_path):
    times = [2**32 - 500, 2**32 + 100, 2**32 - 100, 2**32 + 900, 2**33 - 2**30, 2**33 + 5]
    trace = capture(tmp_path, b"".join(struct.pack("<IBII", t % 2**32, 16, 0, 0) for t in times))
    assert [event[0] for event in read(trace)[0]] == times
    [finding] = answer("check", trace)["findings"]
    assert finding["kind"] == "time-backwards"
    assert "200 cycles" in finding["message"]


def test_time_comes_from_a_field_of_the_header_or_the_payload(tmp_path):
    made = events(12_000 // 7, start=2**32 - 100_000)
    trace = capture(tmp_path, joined(made), time="ts")
    assert "--time-field" in command("latency", "--period=take", trace, check=False).stderr
    assert read("--time-field=ts", trace)[0] == [event for event, _ in made]
    found, run = read("--time-field=n=ms", trace)
    assert ([event[0] for event in found], run.stderr) == (
        [n * 10**6 for n in range(len(made))],
        "",
    )
    found, run = read("--time-field=tick=32768Hz", "-e", "take", trace)
    assert len(found) == sum(event[1] == "take" for event, _ in made)
    assert all(time == tick * 10**9 // 32768 for time, *_, tick in found)
    assert "have no field `tick`" in run.stderr
    assert "no integer" in read("--time-field=text", trace)[1].stderr
    assert "`tick`" in read("--time-field=tik", trace)[1].stderr

    command("export", "--to=ctf", "-o", tmp_path / "copy", "--time-field=ts", trace)
    assert read(tmp_path / "copy")[0] == [event for event, _ in made]


def test_the_packets_of_several_cpus_in_one_file_are_several_streams(tmp_path):
    made = events(120)
    packets = [
        packet(made[number * 40 + cpu : number * 40 + 40 : 2], number, cpu, 5 * number * cpu)
        for number in range(3)
        for cpu in range(2)
    ]
    trace = capture(tmp_path, b"".join(packets), **PACKETS)
    assert read(trace)[0] == [event for event, _ in made]
    streams = answer("info", trace)["streams"]
    assert [(s["cpu"], s["events"], s["lost_events"], s["lost_packets"]) for s in streams] == [
        (0, 60, 0, 0),
        (1, 60, 10, 0),
    ]
    assert answer("check", trace)["advice"] == [
        "give the tracer a larger buffer, or empty it sooner"
    ]


def test_one_series_of_packets_stays_one_stream_whichever_cpu_wrote_them(tmp_path):
    made = events(60)
    packets = [packet(made[n * 10 : n * 10 + 10], n, n % 2) for n in range(6)]
    info = answer("info", capture(tmp_path, b"".join(packets), **PACKETS))
    assert (len(info["streams"]), info["lost_packets"]) == (1, 0)


def test_minor_version_3_is_read_and_others_are_not(tmp_path):
    assert len(printed(capture(tmp_path, joined(events(5)), minor=3))) == 5
    assert "1.4" in read(capture(tmp_path, joined(events(5)), minor=4))[1].stderr


def test_python_takes_the_same_options(tmp_path, package):
    trace = capture(tmp_path, BANNER + joined(events(200)), time="ts")
    opened = package.open(trace, resync=True, time_field="ts", on_damage="warn")
    with pytest.warns(package.TraceWarning, match="skipped"):
        times = [event.time_ns for event in opened]
    assert times == [event[0] for event in read("--resync", "--time-field=ts", trace)[0]]
    assert len(times) > 195
