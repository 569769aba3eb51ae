"""`lttng`, `lttng-sessiond` and `liblttng-ctl` under `ichno env`, beside the real ones."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from needs import need_program
from probing import UNPRIVILEGED, compiled, shell
from real_lttng import RealLttng
from running import is_alive, values, wait_until
from traces import COMMAND, answer, printed

ORDERS = "tick 8\\nrequest 1 0\\nrequest 2 0\\n"
# Each sets up the session `s`. The real LTTng says what it must record,
# but for `untracked`, which must record nothing.
SCRIPTS = {
    "all": "lttng enable-event -u -a -x 'lttng_ust_*'",
    "exclude": "lttng enable-event -u 'app:*' --exclude app:tick,app:init",
    "levels": """lttng enable-event -u 'app:*' --loglevel-only TRACE_INFO
        lttng enable-event --userspace 'app:r*' --loglevel=TRACE_WARNING""",
    "filters": """lttng enable-event -u app:tick -f 'seq & 2 == 2 || seq == 0'
        lttng enable-event -u app:tick --filter 'seq > 4 && $ctx.procname == "serving*"'
        lttng enable-event -u 'app:re*' --filter 'path != "/api/*"'""",
    "channels": """lttng enable-channel -u a --subbuf-size 1M --num-subbuf 8 --buffers-uid --discard
        lttng enable-channel -u b --switch-timer 1000 --read-timer 200
        lttng add-context -u -t vpid -t vtid -t procname
        lttng enable-event -u -c a app:init,app:reply,app:tick
        lttng enable-event -u -c b app:request_end
        lttng disable-event -u -c a app:tick
        lttng disable-channel -u b""",
    "untracked": "lttng enable-event -u 'app:*'; lttng track -u --vpid=1",
}
PYTHON_CLIENT = """
import subprocess, sys, lttng
print(lttng.session_daemon_alive(), lttng.create("s", sys.argv[1]), lttng.create("s", sys.argv[1]))
domain = lttng.Domain()
domain.type, domain.buf_type = lttng.DOMAIN_UST, lttng.BUFFER_PER_UID
handle = lttng.Handle("s", domain)
channel = lttng.Channel()
channel.name = "ros2"
lttng.channel_set_default_attr(domain, channel.attr)
channel.attr.overwrite, channel.attr.subbuf_size, channel.attr.num_subbuf = 0, 8 * 4096, 2
print(lttng.enable_channel(handle, channel))
for name in ["app:init", "app:reply"]:
    event = lttng.Event()
    event.name, event.type, event.loglevel_type = name, lttng.EVENT_TRACEPOINT, lttng.EVENT_LOGLEVEL_ALL
    print(lttng.enable_event(handle, event, "ros2"))
for kind in [lttng.EVENT_CONTEXT_PROCNAME, lttng.EVENT_CONTEXT_VPID, lttng.EVENT_CONTEXT_VTID]:
    context = lttng.EventContext()
    context.ctx = kind
    print(lttng.add_context(handle, context, None, None))
print(lttng.start("s"))
subprocess.run(sys.argv[2], shell=True, check=True)
print(lttng.stop("s"), lttng.destroy("s"), lttng.strerror(lttng.destroy("s")))
"""


@pytest.fixture
def real(world):
    return RealLttng(world)


def under_env(script, status=0):
    run = shell(f'set -e; eval "$($ICHNO env)"\n{script}', Path.cwd(), UNPRIVILEGED)
    assert run.returncode == status, run.stderr
    return run


@pytest.fixture
def daemon(world):
    """Its process id, found as ROS 2's tools find it."""
    under_env("lttng-sessiond --daemonize")
    pid = int(Path("LTTNG_HOME/.lttng/lttng-sessiond.pid").read_text())
    yield pid
    if is_alive(pid):
        os.kill(pid, signal.SIGKILL)


def events(trace):
    return [(event["name"], event["fields"]) for event in printed(trace)]


def served(program):
    return f"printf '{ORDERS}' | {program} >/dev/null"


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_records_what_it_does_with_lttng(real, name):
    script = f"""lttng create s -o trace\n{SCRIPTS[name]}
        lttng start; {served(real.program)}; lttng stop; lttng destroy"""
    run = real.run("sh", "-ec", script)
    assert run.returncode == 0, run.stderr
    under_env(script)
    expected = [] if name == "untracked" else events(real.folder / "trace")
    assert events("trace") == expected
    assert name == "untracked" or expected != []


def test_a_c_client_gets_the_same_answers_and_events(real, daemon, tmp_path):
    client = real.share(compiled(tmp_path, "controlling.c", "-llttng-ctl"))
    expected = real.run(client, real.folder, served(real.program))
    assert expected.returncode == 0, expected.stderr
    assert under_env(f'{client} $PWD "{served(real.program)}"').stdout == expected.stdout
    assert events("runtime") == events(real.folder / "runtime") != []
    ours, theirs = (sorted(folder.glob("flight/shot-*")) for folder in [tmp_path, real.folder])
    assert list(map(values, ours)) == list(map(values, theirs)) == [[1, 3, 5, 7]] * 2


def test_lttngs_python_module_gets_the_same_answers_and_events(real, daemon, tmp_path):
    (tmp_path / "client.py").write_text(PYTHON_CLIENT)
    words = ["/usr/bin/python3", real.share(tmp_path / "client.py")]
    expected = real.run(*words, real.folder / "trace", served(real.program))
    assert expected.returncode == 0, expected.stderr
    run = under_env(f'{" ".join(words)} $PWD/trace "{served(real.program)}"')
    assert run.stdout == expected.stdout
    assert events("trace") == events(real.folder / "trace") != []


@pytest.mark.parametrize("way", ["lttng", "record"])
def test_the_trace_has_what_ros_tools_look_for(world, servers, way):
    program = servers["lttng"]
    if way == "lttng":
        set_up = "lttng create s -o trace; lttng enable-event -u -a; lttng start"
        under_env(f"{set_up}; {served(program)}; lttng destroy")
        assert Path(f"trace/ust/uid/{os.geteuid()}/64-bit/metadata").exists()
    else:
        under_env(served(f"$ICHNO record --like-lttng -o trace -- {program}"))
    script = """if True:
        import bt2
        for message in bt2.TraceCollectionMessageIterator("trace"):
            if type(message) is bt2._EventMessageConst:
                event = message.event
                assert event.packet.context_field["cpu_id"] >= 0
                assert {"vpid", "vtid", "procname"} <= set(event.common_context_field)
                print(event.name, event.payload_field.get("path", ""))"""
    words = ["/usr/bin/python3", "-c", script]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    assert f"lttng_ust_statedump:bin_info {program}" in lines
    assert {"lttng_ust_statedump:start ", "lttng_ust_statedump:end ", "app:tick "} <= set(lines)


def test_the_daemon_has_its_name_and_takes_its_sessions_with_it(daemon):
    words = [need_program("ps"), "-o", "comm=", str(daemon)]
    assert subprocess.run(words, capture_output=True, check=True).stdout == b"lttng-sessiond\n"
    assert "running already" in under_env("lttng-sessiond --daemonize", status=1).stderr
    under_env("lttng create theirs; $ICHNO session create own -o own")
    os.kill(daemon, signal.SIGTERM)
    wait_until(lambda: not is_alive(daemon))
    assert [session["name"] for session in answer("session", "list")["sessions"]] == ["own"]
    assert not Path("LTTNG_HOME/.lttng/lttng-sessiond.pid").exists()


def test_a_real_daemon_is_left_alone(real, monkeypatch):
    pid_file = real.folder / ".lttng/lttng-sessiond.pid"
    before = pid_file.read_text()
    monkeypatch.setenv("LTTNG_HOME", str(real.folder))
    for words in [["lttng", "create", "s"], ["lttng-sessiond", "--daemonize"]]:
        run = subprocess.run([COMMAND, *words], capture_output=True, text=True, check=False)
        assert (run.returncode, "own session daemon is running" in run.stderr) == (1, True)
    assert pid_file.read_text() == before
    assert answer("session", "list")["sessions"] == []


def test_snapshots_rotation_lists_and_view(world):
    server = world.serve("lttng")
    listed = under_env("lttng list -u").stdout
    assert f"PID: {server.pid} " in listed and "app:request_begin" in listed
    under_env("lttng create f --snapshot -o f; lttng enable-event -u app:tick; lttng start")
    under_env("lttng create r -o r; lttng enable-event -u app:tick; lttng start")
    server.order("tick", 3)
    under_env("lttng rotate; lttng snapshot record -s f; lttng snapshot record -s f -n x other")
    server.order("tick", 2)
    assert under_env("lttng -q stop; lttng view").stdout.count("app:tick") == 5
    assert "`load` is not supported" in under_env("lttng load", status=2).stderr
    assert "`ip` is not supported" in under_env("lttng add-context -u -t ip", status=1).stderr
    under_env("lttng destroy --all")
    for pattern in ["f/snapshot-1-*", "other/x-*", "r/archives/*"]:
        assert [values(path) for path in Path().glob(pattern)] == [[0, 1, 2]]
