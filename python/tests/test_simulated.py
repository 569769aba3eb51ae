"""Every consumer gives the simulator's truth or flags the difference, and all agree."""

from collections import Counter, defaultdict
from contextlib import nullcontext

import pytest
from simulator import World
from trace_processor import export_and_query
from traces import answer, command, printed
from viewing import CALLS, STATE, served

ALL = 65535
WOKEN, PREEMPTED = 2, 4
# In so short a range, no two of the simulator's slices share a pixel.
WINDOW = 8192 * 400


@pytest.fixture(
    scope="module",
    params=[
        {"seed": 1, "steps": 6000, "hosts": 1},
        {"seed": 2, "steps": 90_000, "hosts": 3},
        {"seed": 3, "steps": 12_000, "losses": 25},
        {"seed": 4, "steps": 90_000, "losses": 60},
    ],
    ids=lambda options: f"seed {options['seed']}",
)
def world(request, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), **request.param)
    world.is_whole = "losses" not in request.param
    return world


def cases(summary, name=""):
    assert summary["count"] == len(summary["slowest"])
    return {
        (case.get("host", "host0"), case["tid"], name, case["begin_ns"], case["end_ns"])
        for case in summary["slowest"]
    }


def latency(world, measure):
    groups = answer("latency", measure, f"--slowest={ALL}", world.folder)["groups"]
    return {case for group in groups for case in cases(group, *group["key"].values())}


def sched(world):
    return answer("sched", f"--slowest={ALL}", world.folder)


def assert_true(world, kind, found):
    truth = set(world.truth[kind])
    # After a lost switch, a call is timed on a thread that is said to be unknown.
    anonymous = {(host, None, *rest) for host, _, *rest in truth}
    assert not found - truth - anonymous
    assert found == truth if world.is_whole else len(found) > len(truth) / 2


def test_the_simulation_has_all_that_it_promises(world):
    threads = [thread for host in world.hosts for thread in host.threads]
    assert len(threads) > 16 * len(world.hosts), "ids are used again"
    assert any(len(thread.names) > 1 for thread in threads)
    assert all(world.truth[kind] for kind in ("span", "syscall", "wakeup", "preemption"))
    assert (answer("info", world.folder)["lost_events"] == 0) == world.is_whole


def test_latency(world):
    assert_true(world, "span", latency(world, "--calls"))
    assert_true(world, "syscall", latency(world, "--syscalls"))


def test_sched(world):
    report = sched(world)
    for kind in ("wakeup", "preemption"):
        assert_true(world, kind, cases(report[kind]))
    if world.is_whole:
        found = Counter(
            (t["host"], t["tid"], t["pid"], (*t.get("earlier_names", []), t["name"]), t["cpu_ns"])
            for t in report["threads"]
            if t["tid"]
        )
        assert found == Counter(
            (host.name, t.tid, t.pid, tuple(t.names), t.cpu_ns)
            for host in world.hosts
            for t in host.threads
            if t.cpu_ns or t in host.running
        )


def test_python_gives_what_the_command_does(world, package):
    trace = package.open(world.folder)
    with nullcontext() if world.is_whole else pytest.warns(package.TraceWarning):
        assert trace.sched(slowest=ALL) == sched(world)
        report = trace.latency(calls=True, by="host")
        hosts = Counter(event.host for event in trace.events("load_begin"))
    assert report == answer("latency", "--calls", "--by=host", world.folder)
    assert hosts == Counter(event["host"] for event in printed("-e", "load_begin", world.folder))
    assert set(hosts) == {host.name for host in world.hosts}


def test_a_script_times_the_calls_that_latency_does(world):
    script = """probe process.function("*").return {
        printf("%d %s %d %d\\n", tid(), ppfunc(), @entry(gettimeofday_ns()), gettimeofday_ns()) }"""
    lines = command("probe", "--trace", world.folder, "-e", script).stdout.splitlines()
    found = {
        (int(tid), name, int(begin), int(end)) for tid, name, begin, end in map(str.split, lines)
    }
    assert found == {case[1:] for case in latency(world, "--calls")}


def drawn(viewer, outline):
    """The unflagged slices of each kind of row, as (track, label, beginning, end)."""
    rows = [(t["track"], CALLS, d) for t in outline["threads"] for d in range(t["depths"][CALLS])]
    rows += [(thread["track"], STATE, 0) for thread in outline["threads"]]
    rows += [(cpu["track"], CALLS, 0) for cpu in outline["cpus"]]
    found = defaultdict(set)
    first, last = map(int, outline["extent"])
    for begin in range(first, last + 1, WINDOW):
        for part in (rows[n : n + 512] for n in range(0, len(rows), 512)):
            names = ",".join(".".join(map(str, row)) for row in part)
            picture = viewer.ask("picture", rows=names, begin=begin, end=begin + WINDOW, width=8192)
            for (track, kind, _), flat in zip(part, picture["rows"], strict=True):
                for n in range(0, len(flat), 5):
                    start, end, label, count, flags = flat[n : n + 5]
                    assert count == 1
                    if not flags:
                        found[kind, track % 2].add((track, label, begin + start, begin + end))
    return found[CALLS, 0], found[STATE, 0], found[CALLS, 1]


def test_the_viewer_draws_what_latency_and_sched_count(world):
    with served(world.folder) as viewer:
        outline = viewer.ask("outline")
        calls, states, runs = drawn(viewer, outline)
        first, last = map(int, outline["extent"])
        middle = ((2 * first + last) // 3, (first + 2 * last) // 3)
        flame = viewer.ask("flame", begin=middle[0], end=middle[1])["nodes"]
    who = {t["track"]: (outline["hosts"][t["host"]], t["tid"]) for t in outline["threads"]}
    timed = latency(world, "--calls") | latency(world, "--syscalls")
    assert {(*who[t], outline["labels"][label], *times) for t, label, *times in calls} == timed
    report = sched(world)
    for kind, state in [("wakeup", WOKEN), ("preemption", PREEMPTED)]:
        waits = {(*who[track], "", *times) for track, label, *times in states if label == state}
        assert waits == cases(report[kind])
    cpus = {cpu["track"]: cpu["number"] for cpu in outline["cpus"]}
    threads = [thread["track"] for thread in outline["threads"]]
    assert_true(world, "run", {(*who[threads[t]], cpus[c], *times) for c, t, *times in runs})

    for name in ("read", "write", "exit"):
        lengths = [min(e, middle[1]) - max(b, middle[0]) for _, _, n, b, e in timed if n == name]
        assert sum(int(node[2]) for node in flame if node[1] == name) == sum(
            n for n in lengths if n > 0
        )


def test_perfetto_finds_what_latency_and_sched_do(world, tmp_path):
    host = (
        "'host' || coalesce((select raw_id from machine where id = thread.machine_id), 0) as host"
    )
    slices, runs, waits, threads, losses = export_and_query(
        [world.folder],
        tmp_path,
        f"""select {host}, tid, slice.name as name, ts, ts + dur as stop from slice
            join thread_track on track_id = thread_track.id join thread using (utid)
            where dur > 0 and extract_arg(slice.arg_set_id, 'debug.ichno') is null""",
        f"""select {host}, tid, cpu % 4096 as cpu, ts, ts + dur as stop from sched join thread using (utid)
            where tid > 0 and dur > 0""",
        f"""select {host}, tid, '' as name, ts, ts + dur as stop from thread_state
            join thread using (utid) where state = 'R' and tid > 0 and dur > 0""",
        f"""select {host}, tid, pid, thread.name as name, sum(dur) as ns from sched
            join thread using (utid) join process using (upid) where tid > 0 and dur > 0
            group by utid""",
        "select ts, ts + dur as stop from slice where name like 'lost %'",
    )
    timed = latency(world, "--calls") | latency(world, "--syscalls")
    assert set(slices) == {case for case in timed if case[1] is not None}
    report = sched(world)
    if not world.is_whole:
        # Perfetto follows the switches by itself, and the tracks of loss lie beside its mistakes.
        truth = {case for kind in ("run", "wakeup", "preemption") for case in world.truth[kind]}
        for *_, begin, end in {*runs, *waits} - truth:
            assert any(first < end and begin < last for first, last in losses)
        return
    assert set(runs) == set(world.truth["run"])
    assert set(waits) == cases(report["wakeup"]) | cases(report["preemption"])
    ended = {(h.name, t.tid, t.pid, t.names[-1], t.cpu_ns) for h in world.hosts for t in h.threads
             if t.cpu_ns and t not in h.running}  # fmt: skip
    assert set(threads) >= ended


@pytest.mark.parametrize(("seed", "hosts", "drift_ppm"), [(1, 2, 0), (2, 2, 300), (3, 4, -80)])
def test_sync_is_within_its_bound_and_no_message_comes_early(tmp_path, seed, hosts, drift_ppm):
    world = World(tmp_path, seed, 40_000, hosts, drift_ppm=drift_ppm)
    pair = ["--from=send", "--to=receive", "--match=id"]
    measure = ["latency", *pair, "--across-threads", "--by=id", tmp_path]
    assert "different hosts" in command(*measure).stderr
    report = answer(*measure, "--sync")
    found = {group["key"]["id"]: group["max_ns"] for group in report["groups"] if group["count"]}
    assert found.keys() == world.delays.keys()
    assert all(
        abs(found[n] - delay) <= report["clock_error_ns"] for n, delay in world.delays.items()
    )
    assert report["clock_error_ns"] < 400_000
    assert len(report["sync"]) == hosts - 1

    copy = tmp_path.parent / f"{tmp_path.name}-copy"
    command("export", "--to=ctf", "-o", copy, "--sync=send,receive,id", tmp_path)
    times = [
        sorted((event["time_ns"], event["host"], event["name"]) for event in printed(*arguments))
        for arguments in ([copy], ["--sync", *pair, tmp_path])
    ]
    assert times[0] == times[1]
