"""`--follow`, on ichno's traces, on LTTng's, and through its relay."""

import json
import queue
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest
from paging import times
from playwright.sync_api import expect
from real_lttng import RealLttng
from running import PATIENCE, finish, session, wait_until
from traces import START, answer, command, one_class, packet, printed, write

pytestmark = pytest.mark.alone


class Lines:
    """The output of a process, as it comes."""

    def __init__(self, process):
        self.process, self.lines = process, queue.Queue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def take(self, count=1):
        return [self.lines.get(timeout=PATIENCE) for _ in range(count)]

    def ticks(self, count):
        return [json.loads(line)["fields"]["seq"] for line in self.take(count)]

    def end(self):
        """Returns the rest of the output, and the errors."""
        rest = list(iter(lambda: self.take()[0], None))
        said = self.process.stderr.read()
        assert self.process.wait(PATIENCE) == 0, said
        return rest, said


@pytest.fixture
def server(world):
    """A session records it into `s`."""
    server = world.serve()
    session("create", "s", "-o", "s")
    session("start")
    return server


def test_print_gives_each_event_once_across_rotation(world, server):
    server.order("tick", 5)
    lines = Lines(world.ichno("print", "--follow", "--json", "s"))
    assert lines.ticks(5) == list(range(5))
    for turn in range(5):
        server.order("tick", 20_000)
        session("rotate")
        server.order("tick", 1)
        assert lines.ticks(20_001) == list(range(5 + 20_001 * turn, 5 + 20_001 * (turn + 1)))
    session("destroy")
    assert lines.end() == ([], "")


def test_the_text_is_that_of_the_finished_trace(world, tmp_path):
    lines = Lines(world.ichno("print", "--follow", "--where", "seq % 7 == 0", "trace"))
    server = world.serve()
    recorder = world.attach(server, tmp_path / "trace")
    server.order("pace", 3, 200)
    early = lines.take(1000)
    finish(recorder)
    rest, _ = lines.end()
    whole = world.ichno("print", "--where", "seq % 7 == 0", "trace").communicate()[0]
    assert early + rest == whole.splitlines(keepends=True)


def test_latency_rolls(world, server):
    lines = Lines(world.ichno("latency", "--calls", "--follow", "--window=2s", "--json", "s"))

    def counts():
        return [group["count"] for group in json.loads(*lines.take())["groups"]]

    for number in range(3):
        server.order("request", number, 1000)
    wait_until(lambda: counts() == [3])
    wait_until(lambda: counts() == [])
    server.order("request", 3, 1_500_000)
    session("destroy")
    [group] = json.loads(lines.end()[0][-1])["groups"]
    assert (group["count"], group["max_ns"]) == (
        1,
        answer("latency", "--calls", "s")["groups"][0]["max_ns"],
    )


def test_a_script_keeps_its_state_and_its_timers_run(world, server):
    script = """global sum
        probe event("app:tick") { sum += $seq }
        probe event("app:reply") { println("reply ", $id) }
        probe timer.ms(100) { if (sum == 45) { println("timer"); sum++ } }
        probe end { println(sum) }"""
    process = world.ichno("probe", "--follow", "--trace", "s", "-e", script)
    lines = Lines(process)
    server.order("tick", 10)
    assert lines.take() == ["timer\n"]
    server.order("request", 7, 0)
    assert lines.take() == ["reply 7\n"]
    process.terminate()
    assert lines.end()[0] == ["46\n"]


def test_python_follows(package, server):
    events = iter(package.open("s", follow=True))
    for number in range(3):
        server.order("tick", 1)
        assert next(events)["seq"] == number
    session("destroy")
    assert list(events) == []


def test_the_viewer_shows_more_as_the_trace_grows(world, server, browser):
    server.order("tick", 10)
    [url] = Lines(world.ichno("view", "--follow", "--no-open", "s")).take()
    with browser.new_page() as page:
        page.goto(url.strip())
        expect(page.locator("#facts")).to_have_text("10 events")
        page.click("#live")
        expect(page.locator("#live")).to_contain_text("following")
        _, end = times(page, "view")
        server.order("tick", 5)
        expect(page.locator("#facts")).to_have_text("15 events")
        assert times(page, "view")[1] > end
        session("destroy")
        expect(page.locator("#live")).to_be_hidden()


def test_lttngs_events_wait_for_their_metadata(world):
    real = RealLttng(world)
    real.control("create s -o trace")
    real.control("enable-channel -u c --switch-timer 50000")
    real.control("enable-event -u -c c app:tick")
    real.control("start")
    server = real.serve()
    real.control("stop")
    real.control("enable-event -u -c c app:reply")
    real.control("start")
    server.order("request", 7, 0)
    process = world.ichno("print", "--follow", "--json", real.folder / "trace", before=[])
    assert "wait for the metadata" in process.stderr.readline()
    real.control("stop")
    assert json.loads(*Lines(process).take())["fields"]["id"] == 7


def test_lttngs_own_folder_is_followed_across_rotation(world):
    real = RealLttng(world)
    real.control("create s -o trace")
    real.control("enable-channel -u metadata --switch-timer 50000")
    real.control("enable-channel -u c --switch-timer 50000")
    real.control("enable-event -u -c c app:tick")
    real.control("start")
    server = real.serve()
    # The daemon's files are another user's.
    process = world.ichno("print", "--follow", "--json", real.folder / "trace", before=[])
    lines = Lines(process)
    for turn in range(3):
        server.order("tick", 1000)
        assert lines.ticks(1000) == list(range(1000 * turn, 1000 * turn + 1000))
        real.control("rotate")
    real.control("destroy")
    assert len(printed(real.folder / "trace")) == 3000
    process.kill()
    assert (lines.take(), "error" in process.stderr.read()) == ([None], False)


class Proxy:
    """Passes connections on to a port, until it drops them."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.sockets = self.listener.getsockname()[1], []
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        while True:
            pair = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
            self.sockets += pair
            for ends in [pair, pair[::-1]]:
                threading.Thread(target=self.copy, args=ends, daemon=True).start()

    @staticmethod
    def copy(source, sink):
        try:
            while data := source.recv(1 << 16):
                sink.sendall(data)
        except OSError:
            pass

    def drop(self):
        dropped, self.sockets = self.sockets, []
        for end in dropped:
            end.shutdown(socket.SHUT_RDWR)


def test_a_relay_is_read_and_a_dropped_connection_is_resumed(world):
    real = RealLttng(world)
    control, data, live = real.relay()
    real.control(f"create s --live=20000 --set-url=net://127.0.0.1:{control}:{data}")
    real.control("enable-event -u app:tick")
    real.control("start")
    server = real.serve()
    proxy = Proxy(live)
    url = f"net://127.0.0.1:{proxy.port}/host/{socket.gethostname()}/s"
    lines = Lines(world.ichno("print", "--json", url))
    for turn in range(3):
        server.order("tick", 1000)
        assert lines.ticks(1000) == list(range(1000 * turn, 1000 * turn + 1000))
        if turn == 0:
            proxy.drop()
    real.control("destroy")
    assert lines.end()[0] == []


def test_what_needs_the_whole_trace_is_refused(world):
    process = world.ichno("print", "--follow", "--resync", "s")
    assert ("need the whole trace" in process.communicate()[1], process.returncode) == (True, 2)


class Growing:
    """A trace of spans that a test writes packet by packet."""

    def __init__(self, folder):
        self.folder = write(folder, [("job_begin", ""), ("job_end", ""), ("cut", "u64 n;")], [[]])
        self.packets = 0

    def add(self, kinds=(0, 1), discarded=0):
        events = [(kind, START + 10**9 * self.packets + n, b"") for n, kind in enumerate(kinds)]
        with (self.folder / "ch_0").open("ab") as stream:
            stream.write(packet(0, self.packets, events, discarded))
        self.packets += 1

    def add_damage(self):
        """This event lacks its field."""
        self.add(kinds=[2])


def test_latency_tells_of_damage_once_however_often_it_reports(world, tmp_path):
    trace = Growing(tmp_path / "trace")
    trace.add()
    trace.add_damage()
    process = world.ichno("latency", "--calls", "--follow", "--window=1h", "--json", trace.folder)
    lines = Lines(process)
    for count in (2, 3, 4):
        trace.add()
        wait_until(lambda: f'"count":{count},' in lines.take()[0])  # noqa: B023
    process.terminate()
    assert process.stderr.read().count("error:") == 1


def test_python_follows_past_damage(package, tmp_path):
    trace = Growing(tmp_path / "trace")
    trace.add()
    trace.add_damage()
    followed = package.open(trace.folder, follow=True)
    events = iter(followed)
    assert [next(events).name for _ in range(2)] == ["job_begin", "job_end"]
    threading.Timer(0.5, trace.add).start()
    assert next(events).time_ns == START + 2 * 10**9


def test_python_lists_the_losses_of_a_growing_trace_anew(package, tmp_path):
    trace = Growing(tmp_path / "trace")
    trace.add()
    followed = package.open(trace.folder, follow=True)
    assert followed.losses == []
    trace.add(discarded=5)
    assert [loss.count for loss in followed.losses] == [5]


def test_metadata_that_has_no_stream_class_yet_is_waited_for(world, tmp_path):
    whole = tmp_path / "whole"
    command(
        "export", "--to=ctf", "--ctf=2", "-o", whole, one_class(tmp_path / "1", "u8 n;", [b"\7"])
    )
    metadata = (whole / "metadata").read_text()
    trace = tmp_path / "trace"
    trace.mkdir()
    (trace / "metadata").write_text(
        metadata[: metadata.rindex("\x1e", 0, metadata.index('"data-stream-class"'))]
    )
    lines = Lines(world.ichno("print", "--follow", "--json", trace))
    wait_until(lambda: is_waiting(lines.process))
    shutil.copytree(whole, trace, dirs_exist_ok=True)
    assert json.loads(*lines.take())["fields"] == {"n": 7}


def is_waiting(process):
    """Whether it has read what there is, or has ended."""
    return process.poll() is not None or re.search(
        "sleep|poll", Path(f"/proc/{process.pid}/wchan").read_text()
    )
