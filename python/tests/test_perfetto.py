"""The export, as Perfetto's own trace processor understands it."""

from collections import defaultdict

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from recordings import ENDINGS, recording
from trace_processor import export_and_query
from traces import EXAMPLE, KERNEL, answer, command, printed, public, story, switch, threaded

SLICES = """select slice.id as id, coalesce(thread.tid, track.name) as owner, slice.name as name,
        ts, dur, key, display_value
    from slice join track on track.id = track_id left join thread_track on thread_track.id = track_id
    left join thread using (utid) left join args on args.arg_set_id = slice.arg_set_id
    order by ts, slice.id"""


def exported(trace, folder):
    """For each thread's id or track's name, its (name, beginning, length, arguments as text)."""
    [rows] = export_and_query([trace], folder, SLICES)
    slices, found = {}, defaultdict(list)
    for number, owner, name, begin, length, key, value in rows:
        if number not in slices:
            slices[number] = {}
            found[owner].append((name, begin, length, slices[number]))
        if key:
            slices[number][key.removeprefix("debug.")] = value
    return found


def assert_known(message):
    assert not UnknownFieldSet(message)
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                assert_known(inner)


def test_every_field_is_in_perfettos_schema(tmp_path):
    command("export", "--to=perfetto", "-o", tmp_path / "out", public("tc-kernel-scp-src"), EXAMPLE)
    trace = Trace.FromString((tmp_path / "out").read_bytes())
    assert trace.packet
    assert_known(trace)


def test_events_keep_their_thread_time_and_fields(tmp_path):
    found = exported(EXAMPLE, tmp_path)
    for event in printed(EXAMPLE):
        name, begin, _, arguments = found[event["context"]["vtid"]].pop(0)
        assert (name, begin) == (event["name"], event["time_ns"])
        plain = {k: str(v) for k, v in event["fields"].items() if k in ("path", "status", "seq")}
        assert plain.items() <= arguments.items()
    assert not any(found.values())


def test_spans_nest_and_one_without_an_end_has_no_length(tmp_path):
    classes = {"f_begin": "n", "f_end": "n", "g_begin": "", "g_end": ""}
    events = [
        (3, 1, "f_begin", 7),
        (3, 2, "g_begin"),
        (3, 4, "g_end"),
        (3, 5, "g_begin"),
        (3, 9, "f_end", 8),
        (3, 10, "g_begin"),
    ]
    slices = exported(threaded(tmp_path / "t", classes, events), tmp_path)[3]
    assert [(*piece[:3], piece[3].get("ichno")) for piece in slices] == [
        ("f", 1, 8, None),
        ("g", 2, 2, None),
        ("g", 5, 0, "its end is not in the trace"),
        ("g", 10, -1, None),
    ]
    assert (slices[0][3]["n"], slices[0][3]["end_n"]) == ("7", "8")


def test_threads_are_in_their_processes_however_late_the_state_dump_comes(tmp_path):
    dump = "lttng_statedump_process_state"
    events = [
        switch(0, 10, 0, 6),
        switch(0, 30, 6, 5),
        (0, 31, dump, 6, 5, "t6"),
        (0, 32, dump, 5, 5, "t5"),
        switch(0, 35, 5, 0),
    ]
    trace = story(tmp_path / "t", KERNEL | {dump: "tid pid comm"}, events)
    (trace / "metadata").write_text(
        (trace / "metadata").read_text().replace("pid;string comm", "pid;string name")
    )
    sql = """select ts, dur, tid, thread.name as thread, pid, process.name as process
        from sched join thread using (utid) join process using (upid) where tid > 0 order by ts"""
    runs, pids = export_and_query([trace], tmp_path, sql, "select pid from process where pid > 0")
    assert runs == [(10, 20, 6, "t6", 5, "t5"), (30, 5, 5, "t5", 5, "t5")]
    assert pids == [(5,)]


def test_two_real_hosts_keep_their_ids_and_their_cpu_times(tmp_path):
    traces = [public(f"tc-kernel-scp-{end}") for end in ("src", "dest")]
    sql = """select tid, sum(dur) as ns from sched join thread using (utid)
        where thread.name in ('ssh', 'sshd', 'scp') group by utid"""
    threads = answer("sched", *traces)["threads"]
    expected = [(t["tid"], t["cpu_ns"]) for t in threads if t["name"] in ("ssh", "sshd", "scp")]
    [found] = export_and_query(traces, tmp_path, sql)
    assert sorted(found) == sorted(expected)
    assert len(found) > 4


def test_loss_has_slices_of_its_own(tmp_path):
    sql = """select substr(track.name, 1, instr(track.name, ':') - 1) as kind,
            sum(extract_arg(slice.arg_set_id, 'debug.count')) as count
        from slice join track on track.id = track_id where track.name like 'Loss%' group by 1"""
    assert export_and_query([public("discarded-events")], tmp_path, sql) == [
        [("Loss (discarded-events, likely)", 7114), ("Loss (discarded-events, possible)", 7114)]
    ]


def test_slices_end_at_exceptions_and_jumps_and_follow_goroutines(tmp_path):
    found = exported(recording(tmp_path / "trace", ENDINGS), tmp_path)
    slices = [
        (name, begin, length, arguments.get("ichno"))
        for name, begin, length, arguments in found[101]
        if not name.startswith("ichno:")
    ]
    assert slices == [
        ("a", 0, 100, None),
        ("b", 10, 10, "it left by an exception"),
        ("c", 30, 20, None),
        ("d", 36, 14, None),
        ("b", 60, 5, "it left by a tail call, and its time stops at the jump"),
    ]
    assert [call[:3] for call in found["goroutine 0xc000"]] == [("a", 110, 20)]
