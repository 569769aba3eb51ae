import datetime as dt
import pickle
import struct
import warnings

import ichno
import pytest
from traces import EXAMPLE, START, command, one_class, printed, public, write_big


def without_labels(fields):
    return {
        k: v["value"] if isinstance(v, dict) and "labels" in v else v for k, v in fields.items()
    }


@pytest.mark.parametrize("case", [None, "tc-ros2"])
def test_events_kept_after_the_loop_equal_the_commands(case):
    path = public(case) if case else EXAMPLE
    events = list(ichno.open(path).events())
    ours = [(e.time_ns, e.time.isoformat(), e.name, e.context, e.fields) for e in events]
    assert ours == [
        (e["time_ns"], e["time"], e["name"], e["context"], without_labels(e["fields"]))
        for e in printed(path)
    ]
    lines = command("print", path).stdout.splitlines()
    assert [f"[{event.time}]" for event in events] == [line[:20] for line in lines]


def test_fields_are_plain_values(tmp_path):
    fields = """u64 big; i64 low; f64 real; string text; u8 n; u32 list[n];
        struct { u8 a; } inner; enum : u8 { ON = 1, ANY = 0 ... 9 } state;"""
    payload = struct.pack("<Qqd3sB2IBB", 2**64 - 1, -(2**63), 0.1, "é".encode(), 2, 7, 8, 3, 1)
    [event] = ichno.open(one_class(tmp_path, fields, [payload]))
    expected = {"big": 2**64 - 1, "low": -(2**63), "real": 0.1, "text": "é", "n": 2}
    expected |= {"list": [7, 8], "inner": {"a": 3}, "state": 1}
    assert [(k, v, type(v)) for k, v in event.fields.items()] == [
        (k, v, type(v)) for k, v in expected.items()
    ]
    assert event.labels("state") == ["ON", "ANY"]
    assert (event["cpu_id"], "cpu_id" in event, "no" in event, event.get("no", 5)) == (
        0,
        True,
        False,
        5,
    )
    with pytest.raises(KeyError, match="nearest names are `text`"):
        event["txet"]


def test_time_is_exact_and_rounds_only_by_name():
    time = ichno.Time(START)
    assert str(time).endswith(":40.098211969")
    assert time.isoformat() == "2024-05-01T13:45:40.098211969Z"
    assert (time + 1) - time == 1
    assert time - dt.timedelta(microseconds=1) == ichno.Time(START - 1000)
    assert time < time + 1
    assert time.rounded_datetime(dt.UTC) == dt.datetime(2024, 5, 1, 13, 45, 40, 98211, dt.UTC)
    assert time.rounded_seconds() == 1714571140.098212
    for lossy in (float, lambda time: time + 1.0, lambda time: ichno.Time(1.0)):
        with pytest.raises(TypeError):
            lossy(time)


def test_selection(big):
    def counts(**options):
        return [event["n"] for event in ichno.open(big, **options).events("c*")]

    assert counts(begin=START + 5, end=ichno.Time(START + 7)) == [5, 6, 7]
    assert counts(end="2024-05-01T13:45:40.098211970Z") == [0, 1]
    assert counts(end=dt.datetime(2024, 5, 1, 13, 45, 40, 98212, dt.UTC)) == list(range(32))
    with pytest.raises(TypeError, match="float"):
        counts(begin=START / 1e9)
    with pytest.raises(ichno.Error, match="`count`"):
        ichno.open(big).events("cuont")
    with pytest.raises(ichno.Error, match="absent"):
        ichno.open(big / "absent")
    copy = pickle.loads(pickle.dumps(ichno.open(big, end=START + 1)))
    assert [event["n"] for event in copy] == [0, 1]


def test_a_lossy_trace_warns_once_and_lists_its_losses(tmp_path):
    trace = ichno.open(write_big(tmp_path, 3, discarded=lambda number: 5 * number))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert sum(1 for _ in trace) == len(trace.table("count").to_polars()) == 6000
    assert [(w.category, w.filename) for w in caught] == [(ichno.LossWarning, __file__)]
    assert [(loss.kind, loss.count) for loss in trace.losses] == [("discarded-events", 5)] * 4
    assert (trace.losses[0].begin_ns, trace.losses[0].end_ns) == (START + 1998, START + 3998)


def test_damage_raises_after_the_sound_events_or_warns(tmp_path):
    cut = write_big(tmp_path, 2) / "ch_0"
    cut.write_bytes(cut.read_bytes()[:-30])
    seen = []
    with pytest.raises(ichno.DamageError, match="ch_0"):
        seen.extend(event["n"] for event in ichno.open(tmp_path))
    assert seen == [n for n in range(4000) if n not in (3996, 3998)]
    with pytest.raises(ichno.DamageError, match="ch_0"):
        ichno.open(tmp_path).table("count").to_pandas()
    with pytest.warns(ichno.DamageWarning, match="ch_0"):
        assert [event["n"] for event in ichno.open(tmp_path, on_damage="warn")] == seen
