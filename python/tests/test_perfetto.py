from collections import Counter, defaultdict

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from recordings import ENDINGS, recording
from traces import EXAMPLE, KERNEL, command, printed, public, story, switch, threaded


def assert_known(message):
    assert not UnknownFieldSet(message)
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                assert_known(inner)


def exported(trace, folder):
    """For each track's name, its (name, begin, end, arguments), by Perfetto's own schema."""
    command("export", "--to", "perfetto", "-o", folder / "out.pftrace", trace)
    parsed = Trace.FromString((folder / "out.pftrace").read_bytes())
    assert_known(parsed)
    names, keys, tracks, stacks, found = {}, {}, {}, defaultdict(list), defaultdict(list)

    def value(note):
        return (
            getattr(note, note.WhichOneof("value"))
            if note.WhichOneof("value")
            else [*map(value, note.array_values)]
        )

    for packet in parsed.packet:
        names |= {name.iid: name.name for name in packet.interned_data.event_names}
        keys |= {name.iid: name.name for name in packet.interned_data.debug_annotation_names}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            tracks[track.uuid] = track.name or track.thread.tid
        if packet.HasField("track_event"):
            event, stack = packet.track_event, stacks[packet.track_event.track_uuid]
            arguments = {
                note.name or keys[note.name_iid]: value(note) for note in event.debug_annotations
            }
            if event.type != TrackEvent.TYPE_SLICE_END:
                stack.append((event.name or names[event.name_iid], packet.timestamp, arguments))
            if event.type != TrackEvent.TYPE_SLICE_BEGIN:
                name, begin, first = stack.pop()
                found[tracks[event.track_uuid]].append(
                    (name, begin, packet.timestamp, first | arguments)
                )
    assert not any(stacks.values())
    return found


def test_events_keep_their_thread_time_and_fields(tmp_path):
    found = exported(EXAMPLE, tmp_path)
    for event in printed(EXAMPLE):
        name, begin, _, arguments = found[event["context"]["vtid"]].pop(0)
        assert (name, begin) == (event["name"], event["time_ns"])
        assert all(
            arguments[key] == (value or arguments[key])
            for key, value in event["fields"].items()
            if key != "state"
        )
    assert not any(found.values())


def test_spans_nest_and_one_without_an_end_says_so(tmp_path):
    classes = {"f_begin": "n", "f_end": "", "g_begin": "", "g_end": ""}
    events = [
        (3, 1, "f_begin", 7),
        (3, 2, "g_begin"),
        (3, 4, "g_end"),
        (3, 5, "g_begin"),
        (3, 9, "f_end"),
    ]
    slices = exported(threaded(tmp_path / "t", classes, events), tmp_path)[3]
    assert [(*s[:3], s[3].get("n"), "ichno" in s[3]) for s in slices] == [
        ("g", 2, 4, None, False),
        ("g", 5, 9, None, True),
        ("f", 1, 9, 7, False),
    ]


def test_cpus_show_who_ran(tmp_path):
    trace = story(
        tmp_path / "t", KERNEL, [switch(0, 10, 0, 5), switch(0, 30, 5, 6), switch(0, 35, 6, 0)]
    )
    assert [piece[:3] for piece in exported(trace, tmp_path)["CPU 0"]] == [
        ("t5", 10, 30),
        ("t6", 30, 35),
    ]


def test_loss_has_slices_of_its_own(tmp_path):
    counts = Counter()
    for track, slices in exported(public("discarded-events"), tmp_path).items():
        counts[track.split(":")[0]] += sum(piece[3].get("count", 0) for piece in slices)
    assert +counts == {
        "Loss (discarded-events, possible)": 7114,
        "Loss (discarded-events, likely)": 7114,
    }


def test_slices_end_at_exceptions_and_jumps_and_follow_goroutines(tmp_path):
    found = exported(recording(tmp_path / "trace", ENDINGS), tmp_path)
    slices = [
        (name, begin, end, arguments.get("ichno"))
        for name, begin, end, arguments in found[101]
        if not name.startswith("ichno:")
    ]
    assert slices == [
        ("b", 10, 20, "it left by an exception"),
        ("d", 36, 50, None),
        ("c", 30, 50, None),
        ("b", 60, 65, "it left by a tail call, and its time stops at the jump"),
        ("a", 0, 100, None),
    ]
    assert [call[:3] for call in found["goroutine 0xc000"]] == [("a", 110, 130)]
