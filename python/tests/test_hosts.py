"""Traces of several hosts, and of several runs on one."""

import csv
import shutil

from traces import EXAMPLE, answer, command, printed, public, threaded

SECOND = 1_000_000_000
MESSAGES = dict.fromkeys(["ask", "asked", "reply", "replied"], "id")


def on_host(folder, name, events, classes=MESSAGES, uuid=""):
    folder.parent.mkdir(exist_ok=True)
    metadata = threaded(folder, classes, events) / "metadata"
    text = metadata.read_text().replace("env {", f'env {{ hostname = "{name}";')
    if uuid:
        text = text.replace("lttng-ust", "qt").replace(
            "byte_order = le;", f'byte_order = le; uuid = "{uuid}";'
        )
    metadata.write_text(text)
    return folder


def two_hosts(folder, skew):
    """Questions and replies take 200 µs each way, and both hosts' threads have the id 7."""
    near, far = [], []
    for n in range(50):
        start = SECOND + n * 10_000_000
        near += [(7, start, "ask", n), (7, start + 500_000, "replied", n)]
        far += [(7, start + 200_000 + skew, "asked", n), (7, start + 300_000 + skew, "reply", n)]
    on_host(folder / "a", "alpha", near)
    on_host(folder / "b", "beta", far)
    return folder


def test_events_know_their_host_and_trace_everywhere(tmp_path, package):
    both = two_hosts(tmp_path / "t", 0)
    origins = {
        (event["name"], event["host"], event["trace"]) for event in printed("-e", "ask*", both)
    }
    assert origins == {("ask", "alpha", f"{both}/a"), ("asked", "beta", f"{both}/b")}
    assert {(e.name, e.host, e.trace) for e in package.open(both).events("ask*")} == origins
    assert "host" not in printed(both / "a")[0]
    assert printed("--fields=trace:hostname", both / "a")[0]["host"] == "alpha"
    assert {event["name"] for event in printed('--where=host == "beta"', both)} == {
        "asked",
        "reply",
    }
    assert len(printed('--where=trace =~ "/a$" && id < 3', both)) == 6
    groups = answer("latency", "--period=ask*", "--by=host", both)["groups"]
    assert {(g["key"]["host"], g["max_ns"]) for g in groups} == {("alpha", 10**7), ("beta", 10**7)}
    command("export", "--to=csv", "-o", tmp_path / "csv", both)
    with (tmp_path / "csv/reply.csv").open() as table:
        assert {(row["host"], row["trace"]) for row in csv.DictReader(table)} == {
            ("beta", f"{both}/b")
        }


def test_equal_thread_ids_on_two_hosts_are_two_threads(tmp_path):
    [group] = answer("latency", "--from=ask", "--to=asked", two_hosts(tmp_path / "t", 0))["groups"]
    assert (group["count"], group["without_end"], group["without_beginning"]) == (0, 50, 50)


def test_an_interval_between_two_clocks_is_flagged_until_sync_bounds_it(tmp_path, package):
    pair = ["--from=ask,reply", "--to=asked,replied", "--match=id", "--across-threads"]
    for skew in (80_000_000, -80_000_000):
        both = two_hosts(tmp_path / str(skew), skew)
        assert "--sync" in command("latency", *pair, both).stderr
        assert answer("latency", *pair, both)["groups"][0]["across_clocks"] == 50
        report = answer("latency", "--sync", *pair, both)
        [group], [moved] = report["groups"], report["sync"]
        assert (group["count"], group["min_ns"], group["max_ns"]) == (100, 200_000, 200_000)
        assert (moved["host"], moved["offset_ns"], moved["drift_ppb"]) == ("beta", -skew, 0)
        assert 200_000 <= report["clock_error_ns"] < 210_000
        assert package.open(both, sync=["ask,asked,id", "reply,replied,id"]).sync == [moved]


def test_messages_in_one_direction_are_put_in_order_without_a_bound(tmp_path):
    both = two_hosts(tmp_path / "t", -80_000_000)
    run = command("print", "--sync=ask,asked,id", "-e", "ask*", both)
    assert "only one way" in run.stderr
    assert [line.split()[3] for line in run.stdout.splitlines()] == ["ask:", "asked:"] * 50
    assert "no message between two hosts" in command("info", "--sync", both, check=False).stderr


def test_tcp_segments_set_two_kernels_clocks_to_agree():
    traces = [public(f"tc-kernel-scp-{end}") for end in ("src", "dest")]
    [moved] = answer("info", "--sync", *traces)["sync"]
    assert abs(abs(moved["offset_ns"]) - 80_570_000) < 10_000
    assert moved["error_ns"] < 300_000
    pair = ["--from=inet_sock_local_out", "--to=inet_sock_local_in", "--match=seq,ack_seq,flags"]
    [group] = answer("latency", "--sync", *pair, "--across-threads", *traces)["groups"]
    assert group["count"] > 40
    assert group["p50_ns"] < 1_000_000


def test_one_trace_can_be_moved_by_its_path_or_its_host(tmp_path, package):
    both = two_hosts(tmp_path / "t", 80_000_000)
    expected = [event["time_ns"] for event in printed(two_hosts(tmp_path / "true", 0))]
    for name in ("beta", f"{both}/b/"):
        assert [e["time_ns"] for e in printed(f"--trace-offset={name}=-80ms", both)] == expected
        assert [
            e.time_ns for e in package.open(both, trace_offset_ns={name: -80_000_000})
        ] == expected
    assert "`beta`" in command("info", "--trace-offset=bta=1s", both, check=False).stderr
    assert "--trace-offset" in command("info", "--clock-offset=1", "--clock-offset=2", both).stderr


def test_separate_runs_are_not_pooled_silently_and_share_no_interval(tmp_path):
    for name, start in [("first", SECOND), ("second", 3600 * SECOND)]:
        events = [(7, start, "asked", 1), (7, start + 10, "ask", 1), (7, start + 30, "ask", 2)]
        on_host(tmp_path / "t" / name, "alpha", events)
    assert "separate runs" in command("latency", "--period=ask", tmp_path / "t").stderr
    assert not command("latency", "--period=ask", "--by=trace", tmp_path / "t").stderr
    assert answer("latency", "--period=ask", tmp_path / "t")["groups"][0]["max_ns"] == 20
    for options in ([], ["--across-threads"]):
        pair = ["--from=ask", "--to=asked", "--match=id", *options]
        assert answer("latency", *pair, tmp_path / "t")["groups"][0]["count"] == 0


def test_a_constant_uuid_makes_no_chunks_but_a_copy_is_still_one(tmp_path):
    uuid = "11111111-2222-4333-8444-555555555555"
    for run in (1, 2):
        on_host(
            tmp_path / "t" / str(run),
            "alpha",
            [(7, 10, "ask", run), (7, 20 + run, "ask", run)],
            uuid=uuid,
        )
    assert sorted(event["fields"]["id"] for event in printed(tmp_path / "t")) == [1, 1, 2, 2]
    for name in "ab":
        shutil.copytree(EXAMPLE, tmp_path / "copies" / name)
        shutil.copytree(tmp_path / "t/1", tmp_path / "own" / name)
    assert len(printed(tmp_path / "copies")) == len(printed(EXAMPLE))
    assert len(printed(tmp_path / "own")) == 2
